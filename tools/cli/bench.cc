#include <algorithm>
#include <chrono>
#include <iomanip>
#include <sstream>

#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/session.h"

namespace sirocco::cli {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string Duration(double seconds) {
  const bool is_short = seconds < 1e-3;
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << seconds * (is_short ? 1e6 : 1e3)
       << (is_short ? " us" : " ms");
  return text.str();
}

double TimeCall(const Session& session, const Inputs& inputs) {
  const Clock::time_point start = Clock::now();
  inputs.Call(session.model);
  return SecondsSince(start);
}

// Gives the times of one or more calls, in rising order.
std::vector<double> TimeCalls(const Session& session, const Inputs& inputs,
                              const BenchOptions& options) {
  constexpr int kWarmUpCalls = 3;  // A GPU records its graph on a later call.
  for (int i = 0; i < kWarmUpCalls; ++i) inputs.Call(session.model);
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  do {
    times.push_back(TimeCall(session, inputs));
  } while (options.calls > 0 ? std::ssize(times) < options.calls
                             : SecondsSince(start) < options.seconds);
  std::ranges::sort(times);
  return times;
}

}  // namespace

void Bench(const BenchOptions& options) {
  const Clock::time_point start = Clock::now();
  WithModel(options.model, [&](const Session& session) {
    const double load = SecondsSince(start);
    const Inputs inputs = options.inputs.empty()
                              ? Inputs::Examples(session.info)
                              : Inputs(session.info, options.inputs);
    const double first = TimeCall(session, inputs);
    const sirocco_stats stats = sirocco_runtime_stats(session.runtime);
    const std::vector<double> times = TimeCalls(session, inputs, options);
    WriteTo("-", [&](std::ostream& out) {
      out << "load        " << Duration(load)     //
          << "\nfirst call  " << Duration(first)  //
          << "\nkernels     " << stats.kernels_compiled << " compiled, "
          << stats.disk_hits << " from the disk cache, "
          << stats.kernel_launches << " launches a call"  //
          << "\ncalls       " << times.size()             //
          << "\nfastest     " << Duration(times.front())  //
          << "\nmedian      " << Duration(times[times.size() / 2])
          << "\n90% within  " << Duration(times[times.size() * 9 / 10]) << '\n';
    });
  });
}

}  // namespace sirocco::cli
