// Just enough of CUDA to run a .cu file on the CPU. Blocks run one after another, so that a static
// variable serves as shared memory; each CUDA thread is a real thread.
#pragma once

#include <barrier>
#include <bit>
#include <cmath>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

using std::copysign, std::fabs, std::sqrt;
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float rsqrt(float value) { return 1 / sqrt(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }

struct Dimensions {
  unsigned x, y;
};
inline thread_local Dimensions threadIdx;
inline Dimensions blockIdx, blockDim, gridDim;
inline std::barrier<>* block_barrier;

inline void __syncthreads() { block_barrier->arrive_and_wait(); }

// It serves only where all the block's threads call it together.
template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int step) {
  static Value values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ step];
  __syncthreads();
  return value;
}

// Returns false unless there is one 64-bit word for each of the kernel's parameters.
template <class... Parameters>
bool launch(void (*kernel)(Parameters...), Dimensions grid, unsigned threads,
            const std::int64_t* words, unsigned count) {
  if (count != sizeof...(Parameters)) return false;
  auto call = [&]<std::size_t... I>(std::index_sequence<I...>) {
    kernel(std::bit_cast<Parameters>(words[I])...);
  };
  gridDim = grid;
  blockDim = {threads, 1};
  // Backwards, so that a block which writes past its own rows spoils finished results.
  for (unsigned block = grid.x * grid.y; block--;) {
    blockIdx = {block % grid.x, block / grid.x};
    std::barrier<> barrier(threads);
    block_barrier = &barrier;
    std::vector<std::jthread> running;
    for (unsigned thread = 0; thread < threads; ++thread) {
      running.emplace_back([&, thread] {
        threadIdx = {thread, 0};
        call(std::index_sequence_for<Parameters...>());
        barrier.arrive_and_drop();
      });
    }
  }
  return true;
}

#define LAUNCHER(kernel)                                                        \
  extern "C" bool launch_##kernel(unsigned x, unsigned y, unsigned threads,     \
                                  const std::int64_t* words, unsigned count) {  \
    return launch(kernel, {x, y}, threads, words, count);                       \
  }
