#pragma once

/// The suite runs as five processes under mpirun, and each test takes as many of them as it needs.

#include "f8c/Mpi.h"
#include "test/support/Model.h"

namespace f8c::test {

/// Along the leading dimension.
Array shardOf(const Array &whole, int rank, int size);

struct Team {
  explicit Team(MPI_Comm communicator, const GroupOptions &options = {std::chrono::minutes(2)})
      : Team(communicator, groupOf(communicator, testDevice(), options)) {}
  Team(MPI_Comm communicator, const Group &group) : communicator(communicator), group(group) {}

  Array shardOf(const Array &whole) const { return test::shardOf(whole, rank, size); }
  /// Every rank's part, in order.
  Values join(const Values &own) const;

  MPI_Comm communicator;
  const Group group;
  const int rank = group.rank(), size = group.size();
};

/// Calls `body` on the ranks whose `color` is not negative, with a communicator for each color.
void onColors(int color, const std::function<void(MPI_Comm)> &body);
/// On the first ranks, for each of the counts.
void onRanks(std::initializer_list<int> counts, const std::function<void(const Team &)> &body);
int worldRank();

/// Unlike MPI's own, it leaves the processor to the ranks that have work.
void waitForAll(MPI_Comm communicator = MPI_COMM_WORLD);
/// Rank 0 goes first, and the others find its code in the cache.
Module compileOnAll(const std::string &text, const CompileOptions &options = {});

/// What this rank has handed to MPI or NCCL for tensors: calls, and the bytes of its own part.
struct Traffic {
  static Traffic now();
  Traffic operator-(const Traffic &earlier) const;

  long gathers = 0, gatheredBytes = 0, reductions = 0, reducedBytes = 0, allReduces = 0;
};

/// In decibels.
double sqnr(const Values &got, const Values &want);

} // namespace f8c::test
