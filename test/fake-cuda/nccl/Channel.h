#pragma once

#include "lib/support/Handle.h"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace f8c::fake {

/// One rank's end of the shared memory of a communicator. The ranks go in rounds: each posts a
/// message, and takes those of all once they are there. Only `sleep` blocks, and only it and `bell`
/// may overlap other calls.
class Channel {
public:
  static constexpr int maxRanks = 64;

  struct Message {
    /// Says in words what the rank is doing. All must do the same.
    char subject[128];
    alignas(16) char bytes[256 << 10];
  };

  /// Joins the `size` ranks that use `name`.
  Channel(std::string name, int size, int rank, int color = 0, int key = 0);
  Channel(const Channel &) = delete;
  ~Channel();

  /// Whether all have joined; refuses if they never will. On a true the channel shrinks to the
  /// ranks of its color, in the order of their keys. `parent` is what they are splitting, if any.
  bool tryMeet(const Channel *parent = nullptr);
  /// Tells the others why no more will come from this rank, as in "has aborted".
  void leave(const std::string &farewell);

  int size() const { return static_cast<int>(members.size()); }
  int rank() const { return self; }
  /// For the next split, and the same on every rank.
  std::string nameChild();

  /// Tells the others that this rank has issued one more collective.
  void countIssued();
  /// Whether any rank, or this one, has posted for the current round.
  bool isAwaited() const;
  bool hasPosted() const;
  Message &draft() { return messageOf(self); }
  void post();
  /// Every rank's bytes, or none if some have yet to post; refuses if they never will. The round is
  /// part of the collective with `index`.
  std::vector<const char *> tryTake(std::uint64_t index) const;
  void endRound();

  /// It changes whenever a rank posts, leaves or rings.
  std::uint32_t bell() const;
  void ring();
  /// Until the bell is no longer `heard`.
  void sleep(std::uint32_t heard, std::chrono::milliseconds limit) const;

private:
  struct Seat;
  struct Memory;

  Seat &seatOf(int rank) const;
  Message &messageOf(int rank) const;
  /// Why nothing more will come from a rank that has joined, if that is so.
  std::optional<std::string> absenceOf(int rank) const;
  double secondsWaited() const;

  const std::string name;
  /// A rank locks the byte with its seat's index, which the system unlocks if its process ends.
  Handle<std::FILE *> file;
  Handle<Memory *> memory;
  /// The seat of each rank.
  std::vector<int> members;
  int self, children = 0;
  std::uint64_t round = 0;
  std::chrono::steady_clock::time_point waitingSince = std::chrono::steady_clock::now();
};

} // namespace f8c::fake
