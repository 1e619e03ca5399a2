// What profiles and reports say of a kernel.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "compiler/plan.h"

namespace sirocco {

// The least that one launch must do, whatever its schedule.
struct Work {
  double bytes = 0;  // Each element that is read or written, once.
  double flops = 0;  // A multiply-add counts two, and any other float op one.
};

// `symbols` are the kernel's own.
Work WorkOf(const Kernel& kernel, absl::Span<const int64_t> symbols);

// Of the calls fused into a step, the one that it is filed under.
const Origin& MainOrigin(const Step& step);

// "model.py:12", or nothing if the file is not known.
std::string SourceLine(const Origin& origin);

// "encoder.layer.3.output" gives "encoder.layer.*.output".
std::string WithoutIndices(absl::string_view layer);

}  // namespace sirocco
