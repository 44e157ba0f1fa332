#include "test/fake-cuda/nccl/Channel.h"

#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/nccl/Errors.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

namespace f8c::fake {
namespace {

/// A rank that has issued its part may have slow kernels before it, so it gets this much longer.
constexpr int patienceWithIssued = 4;

void checkSystem(bool worked, const char *what) {
  if (!worked)
    refuse(ncclSystemError, "cannot {} shared memory: {}", what, std::strerror(errno));
}

struct flock lockOn(int seat) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = seat, .l_len = 1, .l_pid = 0};
}

} // namespace

/// It starts as zeros. Plain fields are written before the atomic that announces them.
struct Channel::Seat {
  int color, key;
  /// The number of ranks that its rank expects, or zero until that has joined.
  std::atomic<int> size;
  char farewell[512];
  std::atomic<bool> hasLeft;
  std::atomic<std::uint64_t> issued, posted, taken;
  /// That of rank 0 serves all.
  std::atomic<std::uint32_t> bell;
};

/// Pages that are never touched cost nothing.
struct Channel::Memory {
  Seat seats[maxRanks];
  /// Two are enough: whoever posts for a round has finished with the one before.
  Message messages[maxRanks][2];
};

Channel::Channel(std::string name, int size, int rank, int color, int key)
    : name(std::move(name)), members(size), self(rank) {
  std::iota(members.begin(), members.end(), 0);
  const int descriptor = shm_open(this->name.c_str(), O_RDWR | O_CREAT, 0600);
  checkSystem(descriptor >= 0, "open");
  file = {fdopen(descriptor, "r+"), [](std::FILE *open) { std::fclose(open); }};
  checkSystem(file && ftruncate(descriptor, sizeof(Memory)) == 0, "size");
  void *mapped = mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  checkSystem(mapped != MAP_FAILED, "map");
  memory = {static_cast<Memory *>(mapped), [](Memory *start) { munmap(start, sizeof(Memory)); }};

  Seat &seat = seatOf(rank);
  struct flock lock = lockOn(rank);
  require(seat.size == 0 && fcntl(descriptor, F_OFD_SETLK, &lock) == 0, ncclInvalidUsage,
          "rank {} has joined twice", rank);
  seat.color = color;
  seat.key = key;
  seat.size = size;
  if (std::ranges::all_of(members, [&](int peer) { return seatOf(peer).size != 0; }))
    shm_unlink(this->name.c_str());
}

// The name is still there if some rank never came.
Channel::~Channel() { shm_unlink(name.c_str()); }

Channel::Seat &Channel::seatOf(int rank) const { return memory->seats[members[rank]]; }

Channel::Message &Channel::messageOf(int rank) const {
  return memory->messages[members[rank]][round % 2];
}

std::optional<std::string> Channel::absenceOf(int rank) const {
  struct flock lock = lockOn(members[rank]);
  const bool hasEnded =
      rank != self && fcntl(fileno(file.get()), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  if (seatOf(rank).hasLeft)
    return fmt::format("rank {} {}", rank, seatOf(rank).farewell);
  if (hasEnded)
    return fmt::format("the process of rank {} has ended", rank);
  return std::nullopt;
}

double Channel::secondsWaited() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - waitingSince).count();
}

bool Channel::tryMeet(const Channel *parent) {
  // Absences come first, since a rank is free to go once it has seen everyone.
  std::optional<std::string> absence;
  for (int peer = 0; peer < size() && !absence; ++peer)
    if (parent || seatOf(peer).size != 0)
      absence = (parent ? parent : this)->absenceOf(peer);
  const auto missing = std::ranges::find(members, 0, [&](int peer) { return +seatOf(peer).size; });
  for (int peer = 0; peer < maxRanks; ++peer) {
    const int expected = memory->seats[peer].size;
    require(expected == 0 || expected == size(), ncclInvalidUsage,
            "rank {} expects {} ranks, but rank {} expects {}", self, size(), peer, expected);
  }
  if (missing != members.end()) {
    require(!absence, ncclRemoteError, "{}", absence.value_or(""));
    require(secondsWaited() < Settings::get().patience, ncclRemoteError,
            "rank {} has not joined within {} s", *missing, Settings::get().patience);
    return false;
  }

  const Seat *seats = memory->seats;
  std::erase_if(members, [&](int seat) { return seats[seat].color != seats[self].color; });
  std::ranges::sort(members, {}, [&](int seat) { return std::pair(seats[seat].key, seat); });
  self = static_cast<int>(std::ranges::find(members, self) - members.begin());
  return true;
}

void Channel::leave(const std::string &farewell) {
  Seat &seat = seatOf(self);
  farewell.copy(seat.farewell, sizeof seat.farewell - 1);
  seat.hasLeft = true;
  ring();
}

std::string Channel::nameChild() { return fmt::format("{}-{}.{}", name, members[0], children++); }

void Channel::countIssued() { ++seatOf(self).issued; }

bool Channel::isAwaited() const {
  return std::ranges::any_of(members, [&](int seat) { return memory->seats[seat].posted > round; });
}

bool Channel::hasPosted() const { return seatOf(self).posted > round; }

void Channel::post() {
  waitingSince = std::chrono::steady_clock::now();
  seatOf(self).posted = round + 1;
  ring();
}

std::vector<const char *> Channel::tryTake(std::uint64_t index) const {
  const std::string_view subject = messageOf(self).subject;
  std::vector<const char *> all;
  for (int peer = 0; peer < size(); ++peer)
    if (seatOf(peer).posted > round) {
      require(messageOf(peer).subject == subject, ncclInvalidUsage,
              "rank {} issued {}, but rank {} issued {}", self, subject, peer,
              messageOf(peer).subject);
      all.push_back(messageOf(peer).bytes);
    }
  for (int peer = 0; peer < size(); ++peer) {
    const Seat &seat = seatOf(peer);
    // A rank is free to go once it has taken the round.
    if (const auto absence = absenceOf(peer); absence && seat.taken <= round)
      refuse(ncclRemoteError, "{} cannot finish: {}", subject, *absence);
    const bool hasIssued = seat.issued > index;
    const double limit = Settings::get().patience * (hasIssued ? patienceWithIssued : 1);
    require(seat.posted > round || secondsWaited() < limit, ncclRemoteError,
            "rank {} has not {} {} within {} s", peer,
            hasIssued ? "reached, though it has issued," : "issued", subject, limit);
  }
  return std::ssize(all) == size() ? all : std::vector<const char *>();
}

void Channel::endRound() { seatOf(self).taken = ++round; }

std::uint32_t Channel::bell() const { return seatOf(0).bell; }

void Channel::ring() {
  ++seatOf(0).bell;
  syscall(SYS_futex, &seatOf(0).bell, FUTEX_WAKE, INT_MAX);
}

void Channel::sleep(std::uint32_t heard, std::chrono::milliseconds limit) const {
  const timespec timeout{limit.count() / 1000, limit.count() % 1000 * 1000000};
  syscall(SYS_futex, &seatOf(0).bell, FUTEX_WAIT, heard, &timeout);
}

} // namespace f8c::fake
