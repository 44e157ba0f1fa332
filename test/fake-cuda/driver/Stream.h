#pragma once

#include "test/fake-cuda/driver/Capture.h"
#include "test/fake-cuda/driver/Context.h"

#include <deque>

namespace f8c::fake {

using Stream = CUstream_st;

/// The moment at which a stream has done its first `count` jobs.
struct Moment {
  bool hasPassed() const;
  /// Does those jobs and all that they wait for, and no others.
  void reach() const;
  /// The same, but returns false at a job that waits for another process.
  bool tryReach() const;

  std::shared_ptr<Stream> stream;
  std::uint64_t count = 0;
};

/// The stream behind a handle, which must belong to the current context.
Stream &findStream(CUstream handle);

/// Does all of a context's work. Streams take turns at random.
void finishAll(Context &context);

/// Sleeps until a job that waited for another process may have ended. The caller holds the driver's
/// lock once, and other threads get it meanwhile.
void awaitProgress();
/// Wakes those sleepers. The caller holds the driver's lock.
void announceProgress();

} // namespace f8c::fake

/// Its work is put off until the host waits for it, so that a missing wait shows.
// NOLINTNEXTLINE(readability-identifier-naming): cuda.h names it.
struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  struct Job {
    f8c::fake::Work work;
    std::vector<f8c::fake::Moment> after;
    /// For work with other processes: does what it can without blocking, and says if that was all.
    /// After a false, its owner must see to it that the job is tried again. It is called even in a
    /// ruined context, so that it can tell the others.
    std::function<bool()> advance = {};
  };

  CUstream_st(CUctx_st &context, bool isBlocking) : context(context), isBlocking(isBlocking) {}

  /// Adds `work` to the stream's capture if it has one, and else to its jobs.
  void enqueue(f8c::fake::Work work, std::vector<f8c::fake::Moment> after = {});
  f8c::fake::Moment end() { return {shared_from_this(), finished + jobs.size()}; }
  void synchronize();
  /// False if the job, or one that it waits for, waits for another process.
  bool tryNextJob();
  bool isLegacy() const { return this == context.streams.front().get(); }
  /// For the legacy stream, the capture of a stream that it would wait for; otherwise null.
  f8c::fake::Capture *blockingCapture() const;

  CUctx_st &context;
  /// It waits for the legacy stream, and the legacy stream for it.
  const bool isBlocking;
  std::deque<Job> jobs;
  std::uint64_t finished = 0;
  f8c::fake::Frontier captured;
};
