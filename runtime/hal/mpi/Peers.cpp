#include "runtime/hal/mpi/Peers.h"

#include "lib/support/Fail.h"

#include <fmt/ranges.h>

#include <array>
#include <set>
#include <thread>

namespace f8c::runtime::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// MPI makes progress only inside its calls, so a wait polls. After `eagerTime` the other ranks
/// must be busy, and it sleeps for `nap` between polls.
constexpr Clock::duration eagerTime = 20ms, nap = 100us;
/// How long a roll call waits for the other ranks to answer.
constexpr auto rollTime = 2s;

/// Polls `isDone` until it is true. Returns false if `limit` passes first.
template <typename Test>
bool poll(Clock::duration limit, Test isDone) {
  const Clock::time_point start = Clock::now();
  while (!isDone()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > limit)
      return false;
    if (waited > eagerTime)
      std::this_thread::sleep_for(nap);
    else
      std::this_thread::yield();
  }
  return true;
}

bool areDone(std::span<MPI_Request> requests) {
  int done = 0;
  check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
        "exchange data");
  return done != 0;
}

/// Returns a rank whose roll-call message has arrived, or -1.
int nextAnswer(MPI_Comm communicator) {
  int found = 0;
  MPI_Status status;
  check(MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator, &found, &status), "look for a message");
  return found != 0 ? status.MPI_SOURCE : -1;
}

} // namespace

void check(int result, std::string_view action) {
  if (result == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail("MPI failed to {}: {}", action, text.data());
}

Peers::Peers(MPI_Comm original, std::chrono::milliseconds timeout) : timeout(timeout) {
  // Leaked on a timeout, since MPI writes the copy whenever the last rank joins, however late.
  auto *copy = new MPI_Comm;
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(original, copy, &request), "copy the communicator");
  if (!poll(timeout, [&] { return areDone({&request, 1}); }))
    fail("not every rank of the communicator made the group within {} ms", timeout.count());
  own = *copy;
  delete copy;
  check(MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN), "copy the communicator");
}

Peers::~Peers() {
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  if (isFinalized == 0 && failure.empty())
    MPI_Comm_free(&own);
}

MPI_Comm Peers::communicator() const {
  if (!failure.empty())
    throw Error(failure);
  return own;
}

void Peers::wait(std::span<MPI_Request> requests) {
  MPI_Comm all = communicator();
  bool isDone = false;
  poll(timeout, [&] {
    isDone = areDone(requests);
    return isDone || nextAnswer(all) >= 0;
  });
  if (!isDone)
    callRoll();
}

// A collective does not say which rank it waits for. So a rank that times out starts a *roll call*:
// it sends an empty message to every rank, and each rank that is waiting answers in the same way.
// The ranks that stay silent are the missing ones.
void Peers::callRoll() {
  int size = 0;
  MPI_Comm_size(own, &size);
  std::set<int> missing;
  for (int rank = 0; rank < size; ++rank) {
    missing.insert(rank);
    MPI_Request request = MPI_REQUEST_NULL;
    if (MPI_Isend(nullptr, 0, MPI_CHAR, rank, 0, own, &request) == MPI_SUCCESS)
      MPI_Request_free(&request);
  }
  poll(rollTime, [&] {
    if (const int rank = nextAnswer(own); rank >= 0) {
      MPI_Recv(nullptr, 0, MPI_CHAR, rank, 0, own, MPI_STATUS_IGNORE);
      missing.erase(rank);
    }
    return missing.empty();
  });
  failure = missing.empty()
                ? fmt::format("a rank gave up after waiting {} ms for the others", timeout.count())
                : fmt::format("rank {} did not make the same call within {} ms",
                              fmt::join(missing, " and rank "), timeout.count());
  throw Error(failure);
}

} // namespace f8c::runtime::mpi
