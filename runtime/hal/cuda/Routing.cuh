/// The CUDA implementation of the builtin kernels that make groups.
#pragma once

#include "runtime/hal/RoutingJobs.h"
#include "runtime/hal/cuda/Common.cuh"

/// Returns the first fault in `list`, given the first position at which each thread has found one,
/// or `noFault`. Only thread 0 gets the result, and every thread must call it.
constexpr unsigned noFault = ~0u;
F8C_DEVICE RoutingFault firstFault(const IndexList &list, unsigned own) {
  const unsigned first = ~blockMax(~own);
  if (threadIdx.x != 0 || first == noFault)
    return {-1, 0};
  return {first, list.at(first)};
}

/// Runs as one block.
extern "C" __global__ void f8c_check_ends(CheckEndsJob job) {
  __shared__ int isSound;
  unsigned own = noFault;
  for (unsigned index = threadIdx.x; index < job.from.count && own == noFault;
       index += blockThreads)
    own = job.isFaulty(index) ? index : own;
  const RoutingFault fault = firstFault(job.from, own);
  if (threadIdx.x == 0) {
    isSound = fault.position < 0;
    if (job.report)
      job.report->fault = fault;
  }
  __syncthreads();
  for (unsigned index = threadIdx.x; index < job.from.count; index += blockThreads) {
    const int end = isSound ? job.from.at(index) : 0;
    job.to[index] = end;
    if (job.report)
      job.report->ends[index] = end;
  }
}

extern "C" __global__ void f8c_store_ends(int *to, EndsChunk chunk, int count) {
  F8C_EACH_ELEMENT(i, count)
    to[i] = chunk.at[i];
}

/// Replaces `count` values by the sums of those before them. Every thread must call it.
F8C_DEVICE void scanInBlock(unsigned *values, int count) {
  __shared__ unsigned ofThreads[blockThreads];
  const int each = (count + blockThreads - 1) / blockThreads, first = threadIdx.x * each;
  unsigned sum = 0;
  for (int i = first; i < first + each && i < count; ++i)
    sum += values[i];
  ofThreads[threadIdx.x] = sum;
  __syncthreads();
  sum = 0;
  for (unsigned thread = 0; first < count && thread < threadIdx.x; ++thread)
    sum += ofThreads[thread];
  for (int i = first; i < first + each && i < count; ++i) {
    const unsigned value = values[i];
    values[i] = sum;
    sum += value;
  }
  __syncthreads();
}

/// A stable counting sort in one launch. Each block places one run of the choices. It first counts
/// all of them for itself, which costs less than a second launch would.
extern "C" __global__ void f8c_route(RouteJob job) {
  __shared__ unsigned starts[maxEnds + 1], earlier[maxEnds + 1];
  __shared__ int groups[blockThreads];
  const Index count = job.choices.count, run = (count + gridDim.x - 1) / gridDim.x;
  const Index begin = run * blockIdx.x, end = begin + run < count ? begin + run : count;
  for (int group = threadIdx.x; group <= job.experts; group += blockThreads)
    starts[group] = earlier[group] = 0;
  __syncthreads();

  unsigned own = noFault;
#pragma unroll 8
  for (Index position = threadIdx.x; position < count; position += blockThreads) {
    const Index choice = job.choices.at(position);
    own = own == noFault && job.isFaulty(choice) ? position : own;
    atomicAdd(starts + job.groupOf(choice), 1u);
    if (position < begin)
      atomicAdd(earlier + job.groupOf(choice), 1u);
  }
  __syncthreads();
  scanInBlock(starts, job.experts + 1);

  if (blockIdx.x == 0) {
    const RoutingFault fault = firstFault(job.choices, own);
    if (job.report && threadIdx.x == 0)
      job.report->fault = fault;
    for (int group = threadIdx.x; group < job.experts; group += blockThreads) {
      if (job.ends)
        job.ends[group] = starts[group + 1];
      if (job.report)
        job.report->ends[group] = starts[group + 1];
    }
  }

  for (Index first = begin; first < end; first += blockThreads) {
    const Index position = first + threadIdx.x;
    const int group = position < end ? job.groupOf(job.choices.at(position)) : -1;
    groups[threadIdx.x] = group;
    __syncthreads();
    if (group >= 0) {
      unsigned row = starts[group] + earlier[group];
      for (unsigned thread = 0; thread < threadIdx.x; ++thread)
        row += groups[thread] == group;
      if (job.sources)
        job.sources[row] = position;
      if (job.places)
        job.places[position] = row;
    }
    __syncthreads();
    if (group >= 0)
      atomicAdd(earlier + group, 1u);
  }
}
