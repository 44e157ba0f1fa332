#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

namespace f8c::runtime {

/// The mutex of a context. Most code holds a `Lock` for a short scope, and calls nothing that takes
/// another. Code that must exclude other threads across several such scopes holds a `Turn`, as
/// `Graph::run` does while it calls the trainer's step.
class ContextMutex {
public:
  using Lock = std::unique_lock<std::mutex>;

  /// Returns an empty lock on a thread that has the turn, since that holds the mutex already.
  [[nodiscard]] Lock lock() {
    return turnOwner == std::this_thread::get_id() ? Lock() : Lock(mutex);
  }

  class Turn {
  public:
    explicit Turn(ContextMutex &of) : of(of), lock(of.lock()) {
      of.turnOwner = std::this_thread::get_id();
    }
    Turn(const Turn &) = delete;
    ~Turn() {
      if (lock)
        of.turnOwner = std::thread::id();
    }

  private:
    ContextMutex &of;
    Lock lock;
  };

private:
  std::mutex mutex;
  std::atomic<std::thread::id> turnOwner;
};

/// Puts `next` behind a public handle, and destroys what was there under its context's mutex.
template <typename Impl>
void replaceImpl(std::unique_ptr<Impl> &impl, std::unique_ptr<Impl> next = nullptr) {
  std::swap(impl, next);
  if (!next)
    return;
  const auto context =
      next->context; // NOLINT(performance-unnecessary-copy-initialization): it outlives `next`.
  const ContextMutex::Turn turn(context->mutex);
  next.reset();
}

} // namespace f8c::runtime
