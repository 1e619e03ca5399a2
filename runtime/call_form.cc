#include "runtime/call_form.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"

namespace sirocco {

TensorType StaticType(const TensorRef& tensor) {
  Layout layout{{tensor.shape.begin(), tensor.shape.end()},
                {tensor.strides.begin(), tensor.strides.end()}};
  if (layout.IsContiguous(ElementOrder::kC)) {
    layout = Layout::RowMajor(layout.shape);
  } else if (layout.IsDense()) {
    layout = Layout::Dense(layout.shape, layout.StrideOrder());
  }
  return {tensor.dtype, tensor.device, std::move(layout)};
}

std::string ArgumentName(size_t position) {
  return absl::StrCat("argument ", position);
}

class CallForm::Maker {
 public:
  Maker(CallForm& form, const CallForm* previous)
      : form_(form), previous_(previous) {}

  absl::Status Add(const CallArgument& argument) {
    std::string name = ArgumentName(form_.parameters_.size());
    if (!argument.is_tensor) {
      const Expr integer = Generalize(Observe(argument.integer));
      builder_.AddIntegerInput(std::move(name), integer);
      form_.parameters_.emplace_back(integer);
      return absl::OkStatus();
    }
    TensorType type = StaticType(argument.tensor);
    type.layout = Generalize(type.layout);
    form_.parameters_.emplace_back(type);
    return builder_.AddInput(std::move(name), std::move(type)).status();
  }

  const Graph& graph() const { return builder_.graph(); }

 private:
  History Observe(int64_t value) {
    History history = {.last = value};
    if (previous_ != nullptr) {
      const History& before = previous_->histories_[form_.histories_.size()];
      history.has_changed = before.has_changed || before.last != value;
      history.group = before.group;
    }
    history.group = groups_.try_emplace({history.group, value}, groups_.size())
                        .first->second;
    return form_.histories_.emplace_back(history);
  }

  Expr Generalize(const History& history) {
    if (!history.has_changed) return history.last;
    const auto [entry, is_new] = symbols_.try_emplace(history.group);
    if (is_new) {
      // A hint of 1 would tie strides, and so hide the order of the axes.
      const SymbolRange range = {
          .min = history.last < 0 ? SymbolRange::kNoMin
                                  : std::min<int64_t>(history.last, 1),
          .hint = history.last == 1 ? 2 : history.last};
      entry->second = builder_.AddSymbol(range);
      form_.symbols_.push_back(range);
    }
    return entry->second;
  }

  // Empty, broadcast and reversed axes stay static: much depends on which they
  // are.
  Layout Generalize(const Layout& seen) {
    const auto if_positive = [&](const History& history) {
      return history.last > 0 ? Generalize(history) : Expr(history.last);
    };
    const bool is_dense = seen.IsDense();
    Layout layout;
    for (int axis = 0; axis < seen.rank(); ++axis) {
      layout.shape.push_back(if_positive(Observe(seen.shape[axis].offset())));
      const History stride = Observe(seen.strides[axis].offset());
      if (!is_dense) layout.strides.push_back(if_positive(stride));
    }
    if (!is_dense) return layout;
    return seen.IsContiguous(ElementOrder::kC)
               ? Layout::RowMajor(layout.shape)
               : Layout::Dense(layout.shape, seen.StrideOrder());
  }

  CallForm& form_;
  const CallForm* previous_;
  Builder builder_{"form"};
  std::map<std::pair<int, int64_t>, int> groups_;  // By old group and value.
  std::map<int, Expr> symbols_;                    // By group.
};

absl::StatusOr<std::shared_ptr<const CallForm>> CallForm::Of(
    absl::Span<const CallArgument> arguments, const CallForm* previous) {
  auto form = std::make_shared<CallForm>();
  Maker maker(*form, previous);
  for (const CallArgument& argument : arguments) {
    SIROCCO_RETURN_IF_ERROR(maker.Add(argument));
  }
  SIROCCO_ASSIGN_OR_RETURN(form->signature_, Signature::Of(maker.graph()));
  return form;
}

bool CallForm::Resembles(absl::Span<const CallArgument> arguments) const {
  return std::ranges::equal(
      parameters_, arguments,
      [](const Parameter& parameter, const CallArgument& argument) {
        const auto* type = std::get_if<TensorType>(&parameter);
        if (type == nullptr) return !argument.is_tensor;
        const TensorRef& tensor = argument.tensor;
        return argument.is_tensor && tensor.dtype == type->dtype &&
               tensor.device == type->device &&
               tensor.shape.size() == type->shape().size();
      });
}

}  // namespace sirocco
