#include "symbolic/graph.h"

#include "absl/strings/str_cat.h"
#include "symbolic/ops.h"

namespace sirocco {

void Argument::ForEachTensor(absl::FunctionRef<void(Tensor)> visit) const {
  if (const auto* tensor = As<Tensor>()) visit(*tensor);
  if (const auto* list = As<List>()) {
    for (const Argument& item : *list) item.ForEachTensor(visit);
  } else if (const auto* map = As<Map>()) {
    for (const auto& entry : *map) entry.second.ForEachTensor(visit);
  } else if (const auto* slice = As<Slice>()) {
    for (const Argument& bound : slice->bounds) bound.ForEachTensor(visit);
  }
}

void Argument::ForEachLeaf(absl::FunctionRef<void(Argument&)> visit) {
  if (auto* list = std::get_if<List>(&value)) {
    for (Argument& item : *list) item.ForEachLeaf(visit);
  } else if (auto* map = std::get_if<Map>(&value)) {
    for (auto& entry : *map) entry.second.ForEachLeaf(visit);
  } else if (auto* slice = std::get_if<Slice>(&value)) {
    for (Argument& bound : slice->bounds) bound.ForEachLeaf(visit);
  } else {
    visit(*this);
  }
}

std::string Origin::ToString() const {
  std::string text = op;
  if (!file.empty()) {
    absl::StrAppend(&text, text.empty() ? "" : " at ", file, ":", line);
  }
  if (!layer.empty())
    absl::StrAppend(&text, text.empty() ? "(" : " (", layer, ")");
  return text;
}

std::string Origin::Locate(absl::string_view message) const {
  const std::string place = ToString();
  return absl::StrCat(message, place.empty() ? "" : ", in ", place);
}

const Argument& Statement::operator[](absl::string_view parameter) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op->parameters[i].name == parameter) return arguments[i];
  }
  static const auto* const kNone = new Argument();
  return *kNone;
}

std::vector<int> Statement::axes() const {
  if ((*this)["axes"].is_none()) return {axis()};
  std::vector<int> list;
  for (const Expr& axis : GetList<Expr>("axes")) {
    list.push_back(static_cast<int>(axis.offset()));
  }
  return list;
}

void Statement::ForEachOperand(absl::FunctionRef<void(Tensor)> visit) const {
  for (const Argument& argument : arguments) argument.ForEachTensor(visit);
}

absl::Status Requirement::Failure(const Expr& left, const Expr& right) const {
  return {code, origin->Locate(absl::StrCat(problem, " (", left.ToString(),
                                            relation == kEqual ? " != " : " > ",
                                            right.ToString(), ")"))};
}

int64_t OperationCount(const Graph& graph) {
  int64_t count = 0;
  for (const Statement& statement : graph.statements) {
    count += statement.callee ? OperationCount(*statement.callee->body) : 1;
  }
  return count;
}

}  // namespace sirocco
