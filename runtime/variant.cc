#include "runtime/variant.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "symbolic/status.h"

namespace sirocco {

HeldTensor::HeldTensor(const TensorRef& tensor)
    : sizes_(tensor.shape.begin(), tensor.shape.end()), ref_(tensor) {
  sizes_.insert(sizes_.end(), tensor.strides.begin(), tensor.strides.end());
  ref_.shape = absl::MakeSpan(sizes_).first(tensor.shape.size());
  ref_.strides = absl::MakeSpan(sizes_).last(tensor.strides.size());
}

void Weight::Set(const TensorRef& replacement) {
  if (StaticType(replacement) != StaticType(tensor.ref())) ++version;
  tensor = HeldTensor(replacement);
}

bool SizeGuard::Passes(absl::Span<const int64_t> symbols) const {
  const std::optional<int64_t> a = lhs.Evaluate(symbols);
  const std::optional<int64_t> b = rhs.Evaluate(symbols);
  if (!a || !b) return false;
  return holds == (relation == Requirement::kEqual ? *a == *b : *a <= *b);
}

// The host as a piece before a break sees it: the outputs go to the frame.
class Frame::Keeper final : public Host {
 public:
  explicit Keeper(Frame& frame) : frame_(frame), host_(frame.host_) {}

  absl::Status Return(absl::Span<const TensorRef> outputs) override {
    for (const TensorRef& output : outputs.first(outputs.size() - 1)) {
      frame_.kept_.emplace_back(output);
      host_.Retain(output.owner);
    }
    const TensorRef& value = outputs.back();
    frame_.value_read_.assign(
        static_cast<const char*>(value.data),
        std::accumulate(value.shape.begin(), value.shape.end(),
                        int64_t{ByteSize(value.dtype)}, std::multiplies()));
    return absl::OkStatus();
  }

  absl::Status Allocate(TensorRef& tensor) override {
    return host_.Allocate(tensor);
  }
  void Release(void* owner) override { host_.Release(owner); }
  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override {
    return host_.Call(id, operands, results);
  }
  ParallelFor& threads() override { return host_.threads(); }
  absl::StatusOr<void*> Stream(int device_index) override {
    return host_.Stream(device_index);
  }

 private:
  Frame& frame_;
  RetainingHost& host_;
};

Frame::~Frame() {
  for (const HeldTensor& tensor : kept_) {
    if (tensor.ref().owner != nullptr) host_.Release(tensor.ref().owner);
  }
}

bool Frame::Bind(const CallForm& form) {
  symbols_.resize(form.symbols().size());
  return form.signature().Matches(arguments_, absl::MakeSpan(symbols_));
}

bool Frame::Choose(const Variant& variant) {
  if (depth_ >= variant.pieces.size()) return false;
  const Piece& piece = *variant.pieces[depth_];
  const bool leads_here = depth_ == 0 ? Bind(*variant.form)
                                      : variant.pieces[depth_ - 1] ==
                                                variant_->pieces[depth_ - 1] &&
                                            piece.value_read == value_read_;
  if (!leads_here) return false;
  for (const SizeGuard& guard : piece.size_guards) {
    if (!guard.Passes(symbols_)) return false;
  }
  for (const WeightGuard& guard : piece.weight_guards) {
    if (guard.weight->version != guard.version) return false;
  }
  Gather(piece);
  if (!piece.program->AllowsOverlap(inputs_)) return false;
  variant_ = &variant;
  return true;
}

void Frame::Follow(const Variant& variant) {
  variant_ = &variant;
  Gather(*variant.pieces[depth_]);
}

void Frame::Gather(const Piece& piece) {
  inputs_.resize(symbols_.size() + piece.sources.size());
  CallArgument* next = inputs_.data();
  for (const int64_t symbol : symbols_) {
    next->is_tensor = false;
    next++->integer = symbol;
  }
  for (const Source& source : piece.sources) {
    next->is_tensor = true;
    next++->tensor = At(source);
  }
}

const TensorRef& Frame::At(const Source& source) const {
  if (source.kind == Source::kArgument) return arguments_[source.index].tensor;
  return source.kind == Source::kWeight ? source.weight->tensor.ref()
                                        : kept_[source.index].ref();
}

absl::Status Frame::Advance() {
  const Piece& piece = *variant_->pieces[depth_++];
  if (piece.is_last) return piece.program->Run(inputs_, host_);
  Keeper keeper(*this);
  SIROCCO_RETURN_IF_ERROR(piece.program->Run(inputs_, keeper));
  for (const int index : piece.dropped) {
    host_.Release(kept_[index].ref().owner);
    kept_[index] = HeldTensor(TensorRef());
  }
  return absl::OkStatus();
}

}  // namespace sirocco
