// The C interface: explanations.
#include <utility>

#include "runtime/c_api_internal.h"
#include "runtime/report/report.h"
#include "sirocco/c_profile.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

// The C struct, together with everything that it points to.
class OwnedExplanation : public sirocco_explanation {
 public:
  explicit OwnedExplanation(Explanation explanation)
      : sirocco_explanation{}, text_(std::move(explanation)) {
    for (const Explanation::KernelReport& kernel : text_.kernels) {
      kernels_.push_back({.name = kernel.name.c_str(),
                          .device = Export(kernel.device),
                          .launches = kernel.launches,
                          .origins = List(kernel.origins),
                          .origin_count = kernel.origins.size(),
                          .source = kernel.source.c_str(),
                          .code = kernel.code.c_str()});
    }
    graph = text_.graph.c_str();
    plan = text_.plan.c_str();
    kernels = kernels_.data();
    kernel_count = kernels_.size();
    host_calls = List(text_.host_calls);
    host_call_count = text_.host_calls.size();
  }

  const Explanation& text() const { return text_; }

 private:
  const char* const* List(const std::vector<std::string>& strings) {
    std::vector<const char*>& list = lists_.emplace_back();
    for (const std::string& text : strings) list.push_back(text.c_str());
    return list.data();
  }

  Explanation text_;
  std::vector<sirocco_kernel_report> kernels_;
  std::vector<std::vector<const char*>> lists_;
};

sirocco_status* WriteReport(const sirocco_report& from,
                            std::string (*format)(const Report&),
                            sirocco_writer output) {
  return Guarded([&] {
    Report report;
    for (const auto* graph : absl::Span(from.graphs, from.graph_count)) {
      report.graphs.push_back(
          &static_cast<const OwnedExplanation*>(graph)->text());
    }
    const auto text_of = [](const char* text) {
      return std::string(absl::NullSafeStringView(text));
    };
    for (const auto& remark : absl::Span(from.remarks, from.remark_count)) {
      report.remarks.push_back({text_of(remark.host_call),
                                text_of(remark.reason),
                                text_of(remark.advice)});
    }
    const std::string text = format(report);
    output.write(output.context, text.data(), text.size());
    return absl::OkStatus();
  });
}

}  // namespace

extern "C" {

sirocco_status* sirocco_explain(sirocco_runtime* runtime,
                                const sirocco_program* program,
                                const DLDevice* device,
                                sirocco_explanation** explanation) {
  return Guarded([&] {
    std::optional<DeviceId> target;
    if (device != nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(target, Import(*device));
    }
    SIROCCO_ASSIGN_OR_RETURN(
        Explanation text,
        runtime->runtime.Explain(program->program->graph(), target));
    *explanation = new OwnedExplanation(std::move(text));
    return absl::OkStatus();
  });
}

void sirocco_explanation_free(sirocco_explanation* explanation) {
  delete static_cast<OwnedExplanation*>(explanation);
}

sirocco_status* sirocco_report_write_text(const sirocco_report* report,
                                          sirocco_writer output) {
  return WriteReport(*report, ToText, output);
}

sirocco_status* sirocco_report_write_dot(const sirocco_report* report,
                                         sirocco_writer output) {
  return WriteReport(*report, ToDot, output);
}

}  // extern "C"
}  // namespace sirocco::c_api
