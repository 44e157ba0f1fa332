#pragma once

#include "examples/llama/kernels/Portable.h"

/// Consecutive features of one head. Attention's tensors are arrays of these.
struct alignas(16) Slice {
  static constexpr int size = 16;
  float at[size];
};

/// The threads that work on one row, which is one head of one token. On a GPU each thread has one
/// slice of the row, in registers. On the CPU one thread has them all.
struct Team {
  /// A row has a power of two of slices, up to this many.
  static constexpr int maxSlices = 16;

#ifdef __CUDACC__
  static constexpr int maxOwn = 1;
  PORTABLE Team(Index item, int slices)
      : row(item / slices), slices(slices), first(item % slices) {}
  PORTABLE int own() const { return 1; }
  PORTABLE float sum(float value) const {
    const unsigned members = ((1U << slices) - 1) << (threadIdx.x % 32 - first);
    for (int distance = slices / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(members, value, distance);
    return value;
  }
#else
  static constexpr int maxOwn = maxSlices;
  Team(Index item, int slices) : row(item), slices(slices), first(0) {}
  int own() const { return slices; }
  static float sum(float value) { return value; }
#endif

  Index row;
  int slices, first;
};

/// A thread's share of a vector that is as long as a head. It starts as zeros, and each method
/// combines it with a row of a tensor.
class HeadVector {
public:
  PORTABLE explicit HeadVector(const Team &team) : team(team) {}
  /// Loads the team's own row.
  PORTABLE HeadVector(const Team &team, const Slice *tensor) : team(team) {
    for (int s = 0; s < team.own(); ++s)
      slices[s] = tensor[indexOf(team.row, s)];
  }

  PORTABLE float dot(const Slice *tensor, Index row) const {
    float sums[Slice::size] = {};
    for (int s = 0; s < team.own(); ++s)
      for (int i = 0; i < Slice::size; ++i)
        sums[i] += slices[s].at[i] * tensor[indexOf(row, s)].at[i];
    for (int i = 0; i < 4; ++i)
      sums[i] = (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]);
    return team.sum((sums[0] + sums[2]) + (sums[1] + sums[3]));
  }

  PORTABLE void add(float factor, const Slice *tensor, Index row) {
    for (int s = 0; s < team.own(); ++s)
      for (int i = 0; i < Slice::size; ++i)
        slices[s].at[i] += factor * tensor[indexOf(row, s)].at[i];
  }

  PORTABLE void scale(float factor) {
    for (int s = 0; s < team.own(); ++s)
      for (float &value : slices[s].at)
        value *= factor;
  }

  /// Writes the team's own row.
  PORTABLE void store(Slice *tensor) const {
    for (int s = 0; s < team.own(); ++s)
      tensor[indexOf(team.row, s)] = slices[s];
  }

private:
  PORTABLE Index indexOf(Index row, int s) const { return (row * team.slices) + team.first + s; }

  Team team;
  Slice slices[Team::maxOwn] = {};
};
