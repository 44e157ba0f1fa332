#pragma once

/// Runs a test of the NCCL stand-in in one process for each rank.

#include "test/fake-cuda/tests/Fixture.h"

#include <nccl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <bit>
#include <filesystem>

#define EXPECT_NCCL(call) EXPECT_EQ(call, ncclSuccess)

namespace f8c::test {

inline void *at(CUdeviceptr address) { return std::bit_cast<void *>(address); }

/// What a rank has. Each test's body is a member of a class derived from it.
class Rank : public Fixture {
public:
  struct Place {
    int rank, size;
    ncclUniqueId id;
    pthread_barrier_t *barrier;
  };

  /// The parent never uses CUDA, so its children need no exec.
  template <typename Body>
  static void runOn(int size) {
    SCOPED_TRACE(fmt::format("{} ranks", size));
    void *shared = mmap(nullptr, sizeof(pthread_barrier_t), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    Place place{0, size, {}, static_cast<pthread_barrier_t *>(shared)};
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(place.barrier, &attributes, size);
    EXPECT_NCCL(ncclGetUniqueId(&place.id));
    std::fflush(nullptr);
    for (; place.rank < size; ++place.rank)
      if (fork() == 0) {
        alarm(60);
        Body body(place);
        EXPECT_NO_THROW(body.TestBody());
        exitNow();
      }
    for (int status = 0; wait(&status) > 0;)
      EXPECT_EQ(status, 0);
    for (const auto &file : std::filesystem::directory_iterator("/dev/shm"))
      EXPECT_THAT(file.path().string(), testing::Not(testing::HasSubstr(place.id.internal)));
    munmap(shared, sizeof(pthread_barrier_t));
  }

  explicit Rank(const Place &place)
      : rank(place.rank), size(place.size), isLast(rank == size - 1), id(place.id),
        barrier(place.barrier) {}

protected:
  [[noreturn]] static void exitNow() {
    std::fflush(nullptr);
    std::_Exit(HasFailure() ? 1 : 0);
  }

  /// Blocks the host outside CUDA and NCCL until all ranks are here, as MPI would.
  void meet() { pthread_barrier_wait(barrier); }

  void join() {
    meet();
    EXPECT_NCCL(ncclCommInitRank(&comm, size, id, rank));
  }

  ncclResult_t startJoining() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return ncclCommInitRankConfig(&comm, size, id, rank, &config);
  }

  ncclResult_t state() {
    ncclResult_t state = ncclInternalError;
    EXPECT_NCCL(ncclCommGetAsyncError(comm, &state));
    return state;
  }

  ncclResult_t settle() {
    ncclResult_t last = state();
    while (last == ncclInProgress)
      last = state();
    return last;
  }

  /// In place, on `stream`.
  ncclResult_t takeMax(CUdeviceptr p, std::size_t count = 1, ncclDataType_t type = ncclUint32) {
    return ncclAllReduce(at(p), at(p), count, type, ncclMax, comm, stream);
  }

  template <typename T = unsigned>
  std::vector<T> await(CUdeviceptr p, std::size_t count = 1) {
    EXPECT_CUDA(cuStreamSynchronize(stream));
    return download<T>(p, count);
  }

  void expectError(ncclResult_t result, ncclResult_t expected, const std::string &pattern) {
    EXPECT_EQ(result, expected) << pattern;
    EXPECT_THAT(ncclGetLastError(comm), testing::ContainsRegex(pattern));
  }

  const int rank, size;
  const bool isLast;
  const ncclUniqueId id;
  ncclComm_t comm = nullptr;
  CUstream stream = newStream().release();
  /// It starts as the rank.
  const CUdeviceptr word = upload({static_cast<unsigned>(rank)});

private:
  pthread_barrier_t *const barrier;
};

/// The body runs on every rank, with 2 ranks and then with 3. `seconds` is their patience.
#define TEST_ON_RANKS_WITHIN(seconds, suite, name)                                                 \
  struct suite##name : Rank {                                                                      \
    using Rank::Rank;                                                                              \
    void TestBody() override;                                                                      \
  };                                                                                               \
  TEST(suite, name) {                                                                              \
    setenv("FAKE_CUDA_PATIENCE", #seconds, 1);                                                     \
    for (const int size : {2, 3})                                                                  \
      Rank::runOn<suite##name>(size);                                                              \
  }                                                                                                \
  void suite##name::TestBody()
#define TEST_ON_RANKS(suite, name) TEST_ON_RANKS_WITHIN(30, suite, name)

} // namespace f8c::test
