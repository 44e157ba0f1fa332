#include "runtime/alias/Borrows.h"

#include "lib/support/Fail.h"

#include <mutex>
#include <utility>

namespace f8c::runtime {

struct Borrows::Registry {
  std::mutex mutex;
  ViewIndex<Tag> views;
  std::vector<Borrows *> openTapes;
};

// The registry is never destroyed, since a tape with static storage could otherwise outlive it.
Borrows::Registry &Borrows::registry() {
  static Registry &instance = *new Registry;
  return instance;
}

void Borrows::open(const Owner &next) {
  Registry &all = registry();
  const std::scoped_lock lock(all.mutex);
  closeLocked();
  owner = next;
  all.openTapes.push_back(this);
  position = all.openTapes.size() - 1;
}

void Borrows::borrow(BufferId id, const TensorView &view) {
  const std::scoped_lock lock(registry().mutex);
  if (position)
    replace(id, view);
}

void Borrows::close() {
  const std::scoped_lock lock(registry().mutex);
  closeLocked();
}

void Borrows::replace(BufferId id, const TensorView &view) {
  ViewIndex<Tag> &views = registry().views;
  entries.resize(std::max<std::size_t>(entries.size(), id + 1));
  if (const auto old = std::exchange(entries[id], std::nullopt))
    views.remove(*old);
  if (!view.isAbsent())
    entries[id] = views.add(view, {.tape = this, .id = id});
}

void Borrows::closeLocked() {
  if (!position)
    return;
  const std::size_t vacated = *position;
  for (BufferId id = 0; id < entries.size(); ++id)
    replace(id, {});
  std::vector<Borrows *> &tapes = registry().openTapes;
  tapes[vacated] = tapes.back();
  tapes[vacated]->position = vacated;
  tapes.pop_back();
  position.reset();
}

void Borrows::closeAll(const void *contextOrLayer) {
  Registry &all = registry();
  const std::scoped_lock lock(all.mutex);
  // Closing a tape moves the last one into its place, so this goes backwards.
  for (std::size_t index = all.openTapes.size(); index-- > 0;)
    if (Borrows &tape = *all.openTapes[index];
        tape.owner.context == contextOrLayer || tape.owner.layer == contextOrLayer)
      tape.closeLocked();
}

void Borrows::rebind(const void *layer, BufferId id, const TensorView &view) {
  Registry &all = registry();
  const std::scoped_lock lock(all.mutex);
  for (Borrows *tape : all.openTapes)
    if (tape->owner.layer == layer && id < tape->entries.size() && tape->entries[id])
      tape->replace(id, view);
}

void Borrows::refuseWrite(const TensorView &view, const Buffer &buffer) {
  Registry &all = registry();
  const std::scoped_lock lock(all.mutex);
  all.views.forEachOverlapping(view, [&](const Tag &found) {
    const Owner &owner = found.tape->owner;
    fail("{} overlaps {}, which a live tape of layer '{}' reads in backward; write it to other "
         "memory, or first use or destroy that tape",
         buffer.describe(), owner.plan->buffers[found.id].describe(), *owner.layerName);
  });
}

} // namespace f8c::runtime
