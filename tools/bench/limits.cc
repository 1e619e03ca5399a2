// Loops that run at the CPU's limits. limits.py compiles them for the machine
// at hand, and they share the OpenMP threads that torch uses.

#include <cstdint>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Floats = float __attribute__((vector_size(kVectorBytes)));
using Words = uint64_t __attribute__((vector_size(kVectorBytes)));

// Makes the compiler compute a value that nothing reads.
template <typename Vector>
void Keep(Vector value) {
  asm volatile("" : : "v"(value));
}

}  // namespace

// Does `flops` operations as multiply-adds on registers.
extern "C" void MultiplyAdd(int64_t flops, int threads) {
  // Enough independent chains to hide the latency, few enough for 16 registers.
  constexpr int kChains = 12;
  constexpr int kFlopsPerStep = 2 * kChains * (kVectorBytes / sizeof(float));
  const int64_t steps = flops / kFlopsPerStep / threads;
#pragma omp parallel num_threads(threads)
  {
    Floats chains[kChains];
    for (int i = 0; i < kChains; ++i) {
      chains[i] = Floats{} + static_cast<float>(i + threads);
    }
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (Floats& chain : chains) chain = chain * 0.999f + 0.5f;
    }
    for (const Floats& chain : chains) Keep(chain);
  }
}

// Reads one buffer and writes another, interleaved as a fused kernel would.
// Both are aligned to 64 bytes.
extern "C" void Stream(const Words* source, int64_t read_bytes, Words* target,
                       int64_t write_bytes, int threads) {
  // One core needs several streams in flight to reach its share of bandwidth.
  constexpr int kStreams = 4;
  constexpr int64_t kBlockBytes = 4096;
  const int64_t reads = read_bytes / kVectorBytes / kStreams;
  const int64_t writes = write_bytes / kVectorBytes;
  const int64_t blocks = (read_bytes + write_bytes) / kBlockBytes + 1;
#pragma omp parallel for schedule(static) num_threads(threads)
  for (int64_t block = 0; block < blocks; ++block) {
    Words seen = {};
    const int64_t read_end = reads * (block + 1) / blocks;
    for (int64_t i = reads * block / blocks; i < read_end; ++i) {
#pragma GCC unroll 4
      for (int stream = 0; stream < kStreams; ++stream) {
        seen ^= source[stream * reads + i];
      }
    }
    const int64_t write_end = writes * (block + 1) / blocks;
    for (int64_t i = writes * block / blocks; i < write_end; ++i) {
      target[i] = seen;
    }
    Keep(seen);
  }
}
