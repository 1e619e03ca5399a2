// Shows where a runtime's time goes.
#pragma once

#include <memory>
#include <string>

#include "sirocco/c_profile.h"
#include "sirocco/cpp/runtime.h"

namespace sirocco {
inline namespace api {

// Records from its making until it stops. Reading it stops it.
class Profile {
 public:
  explicit Profile(const Runtime& runtime) {
    sirocco_profile* profile = nullptr;
    Check(sirocco_profile_start(runtime.get(), &profile));
    profile_.reset(profile);
  }

  void Stop() { Check(sirocco_profile_stop(profile_.get())); }
  // JSON that Perfetto opens.
  std::string Trace() { return Read(sirocco_profile_write_trace); }
  std::string Table() { return Read(sirocco_profile_write_table); }

 private:
  std::string Read(decltype(sirocco_profile_write_trace) write) {
    Stop();
    std::string text;
    Check(write(profile_.get(), detail::AppendTo(text)));
    return text;
  }

  std::unique_ptr<sirocco_profile, void (*)(sirocco_profile*)> profile_{
      nullptr, sirocco_profile_free};
};

}  // namespace api
}  // namespace sirocco
