// Debian's LLVM calls arc4random, which is all that libsirocco.so would need
// from glibc 2.36. With its own, it also loads under 2.35, as on Ubuntu 22.04.
#include <cstdint>
#include <random>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" uint32_t arc4random() noexcept { return std::random_device()(); }
