#pragma once

#include "lib/plan/Plan.h"
#include "runtime/alias/ViewIndex.h"

namespace f8c::runtime {

/// The caller's tensors that one tape's backward call will read. Those of all tapes in the process
/// are in one index, so that a call of any layer or context can be refused before it overwrites
/// one. Every member is thread-safe.
class Borrows {
public:
  /// Whom a tape belongs to. The plan and the name must outlive the borrowing.
  struct Owner {
    const void *context = nullptr, *layer = nullptr;
    const Plan *plan = nullptr;
    const std::string *layerName = nullptr;
  };

  Borrows() = default;
  Borrows(const Borrows &) = delete;
  ~Borrows() { close(); }

  void open(const Owner &owner);
  /// Replaces the view of one argument or parameter. An absent one gives it back. It does nothing
  /// unless the tape is open.
  void borrow(BufferId id, const TensorView &view);
  /// Gives everything back, since the tape will not be read again.
  void close();

  /// Closes every tape of a context or of a layer.
  static void closeAll(const void *contextOrLayer);
  /// Moves those tapes of a layer that borrow a parameter to its new view.
  static void rebind(const void *layer, BufferId id, const TensorView &view);
  /// Throws if an open tape borrows memory of `view`, which a call is about to write as `buffer`.
  static void refuseWrite(const TensorView &view, const Buffer &buffer);

private:
  struct Registry;
  struct Tag {
    const Borrows *tape;
    BufferId id;
  };
  static Registry &registry();

  /// These need the registry's lock.
  void replace(BufferId id, const TensorView &view);
  void closeLocked();

  Owner owner;
  /// Its place among the open tapes.
  std::optional<std::size_t> position;
  /// By buffer, up to the last one that it has borrowed.
  std::vector<std::optional<ViewIndex<Tag>::Entry>> entries;
};

} // namespace f8c::runtime
