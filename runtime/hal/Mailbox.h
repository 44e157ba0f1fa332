#pragma once

#include "runtime/hal/Backend.h"

#include <mutex>

namespace f8c::runtime {

/// Host memory in which a kernel leaves an `EndsReport`, and the fence behind that kernel. The
/// fence is null on a device that has finished its work when a call returns.
struct Mailbox {
  DeviceMemory memory;
  std::unique_ptr<Fence> fence;
};

/// Lends out a device's mailboxes, so that a steady step allocates none. It is thread-safe.
class MailboxPool {
public:
  explicit MailboxPool(std::function<Mailbox()> create) : create(std::move(create)) {}

  /// No kernel may still be writing to the mailbox when its handle is dropped.
  Handle<Mailbox *> lend() {
    const std::scoped_lock lock(mutex);
    if (idle.empty())
      idle.push_back(all.emplace_back(std::make_unique<Mailbox>(create())).get());
    Mailbox *lent = idle.back();
    idle.pop_back();
    return {lent, [this](Mailbox *returned) {
              const std::scoped_lock again(mutex);
              idle.push_back(returned);
            }};
  }

private:
  const std::function<Mailbox()> create;
  std::mutex mutex;
  std::vector<std::unique_ptr<Mailbox>> all;
  std::vector<Mailbox *> idle;
};

} // namespace f8c::runtime
