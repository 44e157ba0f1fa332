/// Making communicators, asking about them, and ending them.

#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/nccl/Communicator.h"
#include "test/fake-cuda/nccl/Enqueue.h"

#include <cstring>

using namespace f8c::fake;

namespace {

/// An id is the name of its shared memory.
constexpr std::string_view idPrefix = "/fake-nccl-";

template <typename T>
T &through(T *pointer) {
  require(pointer != nullptr, ncclInvalidArgument, "a pointer is null");
  return *pointer;
}

void checkNotInGroup() {
  require(!isInGroup(), ncclInvalidUsage, "only collectives are modelled in a group");
}

bool isBlocking(const ncclConfig_t *config, bool usual) {
  if (!config)
    return usual;
  require(config->magic == 0xcafebeef, ncclInvalidArgument,
          "the config did not start as NCCL_CONFIG_INITIALIZER");
  if (config->blocking == NCCL_CONFIG_UNDEF_INT)
    return usual;
  require(config->blocking == 0 || config->blocking == 1, ncclInvalidArgument,
          "expected blocking to be 0 or 1, but got {}", config->blocking);
  return config->blocking == 1;
}

Context &contextForInit() {
  const std::scoped_lock lock(driverMutex());
  checkUnsafeCall();
  return currentContext();
}

ncclResult_t init(std::string_view name, ncclComm_t *comm, int size, const ncclUniqueId &id,
                  int rank, const ncclConfig_t *config) {
  return callNccl(name, [&] {
    through(comm) = nullptr;
    checkNotInGroup();
    require(rank >= 0 && rank < size, ncclInvalidArgument, "there is no rank {} of {}", rank, size);
    require(size <= Channel::maxRanks, ncclInvalidArgument, "more than {} ranks are not modelled",
            Channel::maxRanks);
    const std::string memory(id.internal, strnlen(id.internal, sizeof id.internal));
    require(memory.starts_with(idPrefix), ncclInvalidArgument,
            "the id did not come from ncclGetUniqueId");
    const bool blocks = isBlocking(config, true);
    Context &context = contextForInit();
    const auto made = std::make_shared<Communicator>(
        context, std::make_shared<Channel>(memory, size, rank), blocks);
    const ncclResult_t result = made->join();
    if (result == ncclSuccess || result == ncclInProgress)
      *comm = Communicator::add(made);
    return result;
  });
}

template <typename Get>
ncclResult_t ask(std::string_view name, ncclComm_t comm, int *answer, Get get) {
  return callNccl(name, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::find(comm);
    communicator->checkReady();
    through(answer) = std::invoke(get, *communicator);
    return ncclSuccess;
  });
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
  return callNccl(__func__, [&] {
    through(version) = static_cast<int>(Settings::get().ncclVersion);
    return ncclSuccess;
  });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return callNccl(__func__, [&] {
    std::random_device random;
    through(id) = {};
    fmt::format_to(id->internal, "{}{:08x}{:08x}", idPrefix, random(), random());
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return init(__func__, comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return init(__func__, comm, size, id, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
                           ncclConfig_t *config) {
  return callNccl(__func__, [&] {
    const std::shared_ptr<Communicator> parent = Communicator::find(comm);
    through(child) = nullptr;
    checkNotInGroup();
    return parent->split(color, key, isBlocking(config, parent->isBlocking), child);
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  return ask(__func__, comm, count, &Communicator::size);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  return ask(__func__, comm, rank, &Communicator::rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
  return ask(__func__, comm, device, [](const Communicator &of) { return of.context.device; });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  return callNccl(__func__, [&] {
    through(state) = Communicator::find(comm)->poll();
    return ncclSuccess;
  });
}

// The text lasts until this thread asks again. Its buffer outlives a program's globals.
const char *ncclGetLastError(ncclComm_t comm) {
  thread_local char text[1024];
  const std::shared_ptr<Communicator> communicator = Communicator::tryFind(comm);
  const std::string own = communicator ? communicator->reasonForFailure() : "";
  std::snprintf(text, sizeof text, "%s", (own.empty() ? lastError() : own).c_str());
  return text;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return callNccl(__func__, [&] {
    checkNotInGroup();
    return comm ? Communicator::find(comm)->finalize() : ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return callNccl(__func__, [&] {
    checkNotInGroup();
    if (comm) {
      Communicator::find(comm)->destroy();
      Communicator::remove(comm);
    }
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return callNccl(__func__, [&] {
    if (comm)
      Communicator::remove(comm)->abort();
    return ncclSuccess;
  });
}
