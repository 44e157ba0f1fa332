/// The CUDA implementation of the builtin kernels for the gradients' norm.
#pragma once

#include "runtime/hal/cuda/Common.cuh"

/// Returns the block's sum of `value` in thread 0. Every thread of the block must call it, once.
F8C_DEVICE double blockSumF64(double value) {
  __shared__ double values[blockThreads];
  values[threadIdx.x] = value;
  for (int half = blockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      values[threadIdx.x] += values[threadIdx.x + half];
  }
  return threadIdx.x == 0 ? values[0] : 0.0;
}

F8C_DEVICE double plusSquare(double sum, double value) { return fma(value, value, sum); }

/// Adds this thread's squares of one tile to `sum`. The threads take 16 bytes' worth in turn, in
/// one load if they can.
template <typename T>
F8C_DEVICE double addSquares(double sum, const SquaresJob &job, Index tile) {
  constexpr int lanes = 16 / sizeof(T), stride = blockThreads * lanes;
  const T *from = static_cast<const T *>(job.from);
  const Index first = tile * SquaresJob::tileElements + threadIdx.x * lanes;
  if (job.isPacked && reinterpret_cast<size_t>(from) % 16 == 0 &&
      (tile + 1) * SquaresJob::tileElements <= job.count) {
#pragma unroll
    for (int at = 0; at < SquaresJob::tileElements; at += stride) {
      const uint4 loaded = *reinterpret_cast<const uint4 *>(from + first + at);
      const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        sum = plusSquare(sum, T::unpack(words[i * 4 / lanes], i % 2));
    }
    return sum;
  }
#pragma unroll 1
  for (int at = 0; at < SquaresJob::tileElements; at += stride)
#pragma unroll 1
    for (Index i = first + at; i < first + at + lanes && i < job.count; ++i)
      sum = plusSquare(sum, toFloat(from[job.offsetOf(i)]));
  return sum;
}

/// Each block owns one slot, from that of the first job's first tile on.
extern "C" __global__ void f8c_sum_squares(const SquaresJobs jobs, double *slots) {
  const int slot = (jobs.at[0].firstSlot + blockIdx.x) % SquaresJob::slots;
  double sum = 0;
  for (int index = 0; index < jobs.count; ++index) {
    const SquaresJob &job = jobs.at[index];
    for (Index tile = job.firstTileOf(slot); tile < job.tiles(); tile += SquaresJob::slots)
      F8C_WITH_WIDE_TYPE(job.type, sum = addSquares<T>(sum, job, tile));
  }
  sum = blockSumF64(sum);
  if (threadIdx.x == 0)
    slots[slot] += sum;
}

/// Runs as one block.
extern "C" __global__ void f8c_sum_slots(NormPart *to, const double *slots, const float *flag) {
  double sum = 0;
  for (int slot = threadIdx.x; slot < SquaresJob::slots; slot += blockThreads)
    sum += slots[slot];
  sum = blockSumF64(sum);
  if (threadIdx.x == 0)
    *to = {sum, flag ? *flag : 0.0f, 0.0f};
}

struct SquareRoot {
  F8C_DEVICE double operator()(double value) const { return sqrt(value); }
};

extern "C" __global__ void f8c_finish_norm(const FinishNormJob job) {
  if (threadIdx.x == 0)
    job.run(SquareRoot());
}
