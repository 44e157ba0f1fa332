#pragma once

#include "lib/plan/Plan.h"
#include "runtime/alias/ViewIndex.h"

namespace f8c::runtime {

/// The caller's tensors that one tape's backward call will read. The borrows of all tapes in the
/// process are in one index, so that a call of any layer or context can be refused before it
/// overwrites a borrowed tensor. Every member is thread-safe.
class Borrows {
public:
  /// The owner of a tape. The plan and the name must stay alive until the tape is closed.
  struct Owner {
    const void *context = nullptr, *layer = nullptr;
    const Plan *plan = nullptr;
    const std::string *layerName = nullptr;
  };

  Borrows() = default;
  Borrows(const Borrows &) = delete;
  ~Borrows() { close(); }

  void open(const Owner &owner);
  /// Sets the borrowed view of one argument or parameter. An absent view ends that borrow. Does
  /// nothing unless the tape is open.
  void borrow(BufferId id, const TensorView &view);
  /// Ends all borrows, once the tape will not be read again.
  void close();

  /// Closes every tape of a context or of a layer.
  static void closeAll(const void *contextOrLayer);
  /// Points every tape of `layer` that borrows the parameter `id` at its new view.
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

  /// `replace` and `closeLocked` need the registry's lock.
  void replace(BufferId id, const TensorView &view);
  void closeLocked();

  Owner owner;
  /// The index in `Registry::openTapes`, while the tape is open.
  std::optional<std::size_t> position;
  /// The borrowed views, indexed by `BufferId`.
  std::vector<std::optional<ViewIndex<Tag>::Entry>> entries;
};

} // namespace f8c::runtime
