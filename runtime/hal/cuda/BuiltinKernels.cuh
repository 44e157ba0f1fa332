/// The CUDA implementation of the builtin kernels that work on shards, gradients and recorded
/// amaxes.
#pragma once

#include "runtime/hal/History.h"
#include "runtime/hal/cuda/Common.cuh"

template <typename T, int lanes>
F8C_DEVICE void raiseLanes(unsigned *amaxes, const T *from) {
  if constexpr (lanes == 1) {
    amaxes[0] = larger(amaxes[0], magnitudeBits(toFloat(*from)));
  } else {
    const uint4 loaded = *reinterpret_cast<const uint4 *>(from);
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < lanes; ++i)
      amaxes[i] = larger(amaxes[i], magnitudeBits(T::unpack(words[i * 4 / lanes], i % 2)));
  }
}

/// Runs one worker's share of a `MeasureJob`. Each thread takes `lanes` columns of 32 rows at a
/// time.
template <typename T, int lanes>
F8C_DEVICE void measureLanes(const MeasureJob &job, Index worker, Index workers) {
  constexpr int band = 32;
  const Index strips = (job.columns / lanes + blockThreads - 1) / blockThreads;
  unsigned ofAll = 0;
  for (Index tile = worker; tile < (job.rows + band - 1) / band * strips; tile += workers) {
    const Index first = tile / strips * band,
                column = (tile % strips * blockThreads + threadIdx.x) * lanes;
    if (column >= job.columns)
      continue;
    const T *from = static_cast<const T *>(job.from) + column * job.columnStride;
    const Index end = first + band < job.rows ? first + band : job.rows;
    unsigned amaxes[lanes] = {}, ofLanes = 0;
#pragma unroll 8
    for (Index row = first; row < end; ++row)
      raiseLanes<T, lanes>(amaxes, from + row * job.rowStride);
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      ofLanes = larger(ofLanes, amaxes[i]);
      if (job.blockColumns == 1)
        atomicMax(job.to + column + i, static_cast<int>(amaxes[i]));
    }
    ofAll = larger(ofAll, ofLanes);
    if (job.blockColumns > 1)
      atomicMax(job.to + column / job.blockColumns, static_cast<int>(ofLanes));
  }
  if (job.blockColumns != 0)
    return;
  ofAll = blockMax(ofAll);
  if (threadIdx.x == 0)
    atomicMax(job.to, static_cast<int>(ofAll));
}

template <typename T>
F8C_DEVICE void measure(const MeasureJob &job, Index worker, Index workers) {
  constexpr int lanes = 16 / sizeof(T);
  if (job.columnStride == 1 && job.columns % lanes == 0 && job.rowStride % lanes == 0 &&
      reinterpret_cast<size_t>(job.from) % 16 == 0)
    measureLanes<T, lanes>(job, worker, workers);
  else
    measureLanes<T, 1>(job, worker, workers);
}

/// Runs a batch of jobs, with `workers` blocks for each.
extern "C" __global__ void f8c_measure(const MeasureJobs jobs, Index workers) {
  const MeasureJob job = jobs.at[blockIdx.x / workers];
  F8C_WITH_WIDE_TYPE(job.type, measure<T>(job, blockIdx.x % workers, workers));
}

extern "C" __global__ void f8c_convert(const ConvertJob job) {
#pragma unroll 4
  F8C_EACH_ELEMENT(i, job.count) {
    const Index source = job.repeat == 1 ? i : i / job.repeat;
    float value;
    F8C_WITH_WIDE_TYPE(job.fromType, value = toFloat(static_cast<const T *>(job.from)[source]));
    value /= job.divisor;
    F8C_WITH_WIDE_TYPE(job.toType,
                       storeRounded(static_cast<T *>(job.to)[i], value, job.accumulate));
  }
}

extern "C" __global__ void f8c_place_scales(const ScalesJob job) {
  F8C_EACH_ELEMENT(cell, job.cells())
    job.place(cell);
}

/// Transposes a matrix of bytes, both of whose sizes are multiples of 4. Each block takes a tile of
/// 128 x 128, and each warp accesses 128 contiguous bytes at a time. In shared memory every group
/// of four rows is rotated by one more word, which avoids bank conflicts.
extern "C" __global__ void f8c_transpose(unsigned *to, const unsigned *from, Index rows,
                                         Index columns) {
  __shared__ unsigned tile[128][32];
  constexpr int warps = blockThreads / 32;
  const Index across = (columns + 127) / 128, top = blockIdx.x / across * 128,
              left = blockIdx.x % across * 128;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int row = 0; row < 128; row += warps)
    if (top + row + warp < rows && left + lane * 4 < columns)
      tile[row + warp][(lane + (row + warp) / 4) % 32] =
          from[((top + row + warp) * columns + left) / 4 + lane];
  __syncthreads();
  for (int word = warp; word < 32; word += warps) {
    if (top + lane * 4 >= rows || left + word * 4 >= columns)
      continue;
    unsigned in[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      in[i] = tile[lane * 4 + i][(word + lane) % 32];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      to[((left + word * 4 + i) * rows + top) / 4 + lane] =
          __byte_perm(__byte_perm(in[0], in[1], 0x40 + 0x11 * i),
                      __byte_perm(in[2], in[3], 0x40 + 0x11 * i), 0x5410);
  }
}

extern "C" __global__ void f8c_move_records(History *const *histories, unsigned *records,
                                            Index count, int back) {
  F8C_EACH_ELEMENT(i, count)
    if (back)
      histories[i]->record = records[i];
    else
      records[i] = histories[i]->record;
}

extern "C" __global__ void f8c_spoil_records(const HistoryTable *table, const float *flag) {
  if (flag && *flag == 0.0f)
    return;
  F8C_EACH_ELEMENT(i, Index(table->count))
    if (History *history = table->histories[i])
      history->record = History::infinity;
}

extern "C" __global__ void f8c_convert_flag(unsigned *bits, int toAmax) {
  if (threadIdx.x != 0)
    return;
  const bool isSet = (*bits & 0x7fffffff) >= (toAmax ? 1 : History::infinity);
  *bits = !isSet ? 0 : toAmax ? History::infinity : __float_as_uint(1.0f);
}
