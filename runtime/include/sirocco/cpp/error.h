// Turns statuses into exceptions, and exceptions back into statuses.
#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>

#include "sirocco/c_tracer.h"

// The inner namespace keeps these names apart from the library's own.
namespace sirocco {
inline namespace api {

class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message,
                 sirocco_code code = SIROCCO_INVALID_ARGUMENT)
      : std::runtime_error(message), code_(code) {}
  sirocco_code code() const { return code_; }

 private:
  sirocco_code code_;
};

// Frees `status`, and throws if it is a failure.
inline void Check(sirocco_status* status) {
  if (status == nullptr) return;
  const std::unique_ptr<sirocco_status, void (*)(sirocco_status*)> owned(
      status, sirocco_status_free);
  throw Error(sirocco_status_message(status), sirocco_status_code(status));
}

namespace detail {

// Runs a host's callback. An exception that is not an Error becomes one with
// the code SIROCCO_ABORTED.
template <typename Callback>
sirocco_status* Catch(const Callback& callback) noexcept {
  try {
    callback();
    return nullptr;
  } catch (const Error& error) {
    return sirocco_status_new(error.code(), error.what());
  } catch (const std::exception& error) {
    return sirocco_status_new(SIROCCO_ABORTED, error.what());
  } catch (...) {
    return sirocco_status_new(SIROCCO_ABORTED, "the host threw an exception");
  }
}

template <typename T>
void Destroy(void* context) {
  delete static_cast<T*>(context);
}

inline sirocco_writer AppendTo(std::string& text) {
  return {&text, [](void* context, const char* piece, size_t size) noexcept {
            static_cast<std::string*>(context)->append(piece, size);
          }};
}

}  // namespace detail
}  // namespace api
}  // namespace sirocco
