/// Issuing collectives, alone or in groups.

#include "test/fake-cuda/nccl/Enqueue.h"

#include "test/fake-cuda/nccl/Communicator.h"
#include "test/fake-cuda/nccl/Counts.h"

#include <algorithm>

using namespace f8c::fake;

namespace {

struct Tally {
  long calls, bytes;
};
/// Under the driver's lock.
auto &tallies = *new std::map<std::string, Tally>;

struct Group {
  using Batch = std::pair<std::shared_ptr<Communicator>, std::vector<Collective>>;

  void add(const std::shared_ptr<Communicator> &communicator, Collective collective) {
    auto batch = std::ranges::find(batches, communicator, &Batch::first);
    if (batch == batches.end())
      batch = batches.insert(batch, {communicator, {}});
    batch->second.push_back(std::move(collective));
    require(communicator->isBlocking == batches.front().first->isBlocking, ncclInvalidArgument,
            "a group cannot mix blocking and non-blocking communicators");
  }

  int depth = 0;
  /// A call that is refused spoils its whole group.
  ncclResult_t error = ncclSuccess;
  std::vector<Batch> batches;
};
/// It has no destructor, so it outlives a program's globals.
thread_local Group *group = nullptr;

ncclResult_t issue(const char *name, ncclComm_t handle, CUstream stream, Collective collective) {
  const ncclResult_t result = callNccl(name, [&] {
    const std::scoped_lock lock(driverMutex());
    if (collective.type != ncclChar) {
      ++tallies[name].calls;
      tallies[name].bytes += static_cast<long>(collective.count * bytesOf(collective.type));
    }

    const std::shared_ptr<Communicator> communicator = Communicator::find(handle);
    communicator->checkReady();
    require(&communicator->context == &currentContext(), ncclInvalidUsage,
            "the communicator belongs to another GPU than the current one");
    collective.rank = communicator->rank();
    collective.ranks = communicator->size();
    collective.stream = findStream(stream).shared_from_this();
    collective.check();
    if (!group)
      return communicator->launch({collective});
    group->add(communicator, collective);
    return ncclSuccess;
  });
  if (group && result != ncclSuccess)
    group->error = result;
  return result;
}

} // namespace

bool f8c::fake::isInGroup() { return group != nullptr; }

ncclResult_t ncclGroupStart() {
  group = group ? group : new Group;
  ++group->depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return callNccl(__func__, [] {
    require(group != nullptr, ncclInvalidUsage, "no group has been started");
    if (--group->depth > 0)
      return ncclSuccess;
    const std::unique_ptr<Group> ended(std::exchange(group, nullptr));
    ncclResult_t result = ended->error;
    for (auto &[communicator, collectives] : ended->batches)
      if (result == ncclSuccess || result == ncclInProgress)
        result = communicator->launch(std::move(collectives));
    return result;
  });
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm, stream,
               {Collective::Kind::AllGather, static_cast<const char *>(input),
                static_cast<char *>(output), count, type});
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm, stream,
               {Collective::Kind::ReduceScatter, static_cast<const char *>(input),
                static_cast<char *>(output), count, type, op});
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, comm, stream,
               {Collective::Kind::AllReduce, static_cast<const char *>(input),
                static_cast<char *>(output), count, type, op});
}

long fakeNcclCalls(const char *name) {
  const std::scoped_lock lock(driverMutex());
  return tallies[name].calls;
}

long fakeNcclBytes(const char *name) {
  const std::scoped_lock lock(driverMutex());
  return tallies[name].bytes;
}
