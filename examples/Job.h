#pragma once

#include "f8c/f8c.h"
#ifdef WITH_MPI
#include "f8c/Mpi.h"
#endif

#include <cstdlib>
#include <exception>
#include <numeric>
#include <optional>
#include <utility>

/// The processes that train together: those that mpirun has started, or else this one alone.
class Job {
public:
#ifdef WITH_MPI
  static Job start() {
    if (!std::getenv("OMPI_COMM_WORLD_SIZE") && !std::getenv("PMI_SIZE"))
      return {f8c::Device::best(), {}};
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
    const f8c::Device device = f8c::deviceOf(MPI_COMM_WORLD);
    return {device, f8c::groupOf(MPI_COMM_WORLD, device)};
  }

  /// A rank that fails exits without `MPI_Finalize`, and mpirun then ends the others.
  ~Job() {
    if (std::exchange(group, std::nullopt) && std::uncaught_exceptions() == 0)
      MPI_Finalize();
  }

  double sum(double own) const {
    if (group)
      MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return own;
  }

  /// Joins the ranks' shards of an f32 tensor in the first rank's host memory. The others get none.
  std::vector<std::byte> gather(const f8c::Tensor &shard) const {
    std::vector<std::byte> own = shard.readBytes();
    if (!group)
      return own;
    const int count = static_cast<int>(own.size() / sizeof(float));
    std::vector<int> counts(size()), starts(size());
    MPI_Gather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    std::vector<std::byte> whole((starts.back() + counts.back()) * sizeof(float));
    MPI_Gatherv(own.data(), count, MPI_FLOAT, whole.data(), counts.data(), starts.data(), MPI_FLOAT,
                0, MPI_COMM_WORLD);
    return whole;
  }
#else
  static Job start() { return {f8c::Device::best(), {}}; }
  double sum(double own) const { return own; }
  std::vector<std::byte> gather(const f8c::Tensor &shard) const { return shard.readBytes(); }
#endif

  bool isShared() const { return group.has_value(); }
  bool isFirst() const { return rank() == 0; }
  int rank() const { return group ? group->rank() : 0; }
  int size() const { return group ? group->size() : 1; }

  /// By default the gradients add up, which suits ranks whose losses are parts of the batch's.
  f8c::Context makeContext(f8c::Reduction reduction = f8c::Reduction::Sum,
                           const f8c::ContextOptions &options = {}) const {
    return group ? f8c::Context(device, *group, {reduction}, options)
                 : f8c::Context(device, options);
  }

  f8c::Shard shardOf(const f8c::Shape &whole) const {
    return group ? group->shardOf(whole) : f8c::Shard{0, whole};
  }

  const f8c::Device device;

private:
  Job(const f8c::Device &device, std::optional<f8c::Group> group)
      : device(device), group(std::move(group)) {}

  std::optional<f8c::Group> group;
};
