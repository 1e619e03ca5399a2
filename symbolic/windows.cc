#include "symbolic/windows.h"

#include "symbolic/op_contexts.h"

namespace sirocco {

std::vector<Window> WindowsOf(const Statement& statement,
                              absl::Span<const Expr> taps) {
  std::vector<Window> windows;
  for (const Expr& count : taps) windows.push_back({.taps = count});
  for (const auto& [name, field] : {std::pair("stride", &Window::stride),
                                    {"padding", &Window::padding},
                                    {"dilation", &Window::dilation}}) {
    const std::vector<Expr> given = statement.GetList<Expr>(name);
    for (size_t i = 0; i < given.size(); ++i) windows[i].*field = given[i];
  }
  return windows;
}

absl::StatusOr<std::vector<Window>> InferWindows(InferContext& call,
                                                 absl::Span<const Expr> taps) {
  // Far enough from overflow for a product of two.
  constexpr double kMaxStep = 1 << 24;
  for (const char* name : {"stride", "padding", "dilation", "size"}) {
    const size_t count = call.statement().Get<Argument::List>(name).size();
    if (count != 0 && count != taps.size()) {
      return call.Error(name, " has ", count, " entries; expected ",
                        taps.size(), " or none");
    }
  }
  std::vector<Window> windows = WindowsOf(call.statement(), taps);
  for (const Window& window : windows) {
    for (const Expr& step : {window.taps, window.stride, window.dilation}) {
      SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
          1, step, "a window, stride or dilation must be positive"));
    }
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(0, window.padding, "padding must not be negative"));
    for (const Expr& step :
         {window.taps, window.stride, window.padding, window.dilation}) {
      if (Magnitude(step) > kMaxStep)
        return call.Error("a window is too large");
    }
  }
  return windows;
}

}  // namespace sirocco
