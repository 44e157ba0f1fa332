#include "compiler/fusion/Materialization.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

/// A shuffle adds no bytes if the kernel loads the same memory in another order too.
int64_t loadedBytes(const FusionGroup &group) {
  const SmallVector<Value> loads = group.backwardSlice().loads;
  auto isDirect = [](Value load) { return !load.getDefiningOp<step::ShuffleOp>(); };
  DenseSet<Value> storages;
  int64_t bytes = 0;
  for (Value load : llvm::make_filter_range(loads, isDirect)) {
    storages.insert(step::storageOf(load));
    bytes += group.bytesOf(load);
  }
  for (Value load : loads)
    if (!isDirect(load) && storages.insert(step::storageOf(load)).second)
      bytes += group.bytesOf(load);
  return bytes;
}

/// Stores `map` if that moves fewer bytes than computing it in each of `users`, which are in order.
void storeIfCheaper(step::MapOp map, ArrayRef<FusionGroup *> users) {
  auto storesMap = [&](FusionGroup *group) {
    return llvm::any_of(group->roots, [&](FusionRoot root) { return root.op == map; });
  };
  const bool isStored = llvm::any_of(users, storesMap);
  const auto *writer = llvm::find_if(users, [&](FusionGroup *group) {
    return isStored ? storesMap(group) : !group->isGuarded() && group->bytesOf(map) > 0;
  });
  if (writer == users.end())
    return;

  int64_t gain = -(*writer)->bytesOf(map);
  SmallVector<FusionGroup *> readers;
  for (FusionGroup *user : ArrayRef(writer + 1, users.end())) {
    FusionGroup trial = *user;
    trial.loaded.insert(map);
    const int64_t saved = loadedBytes(*user) - loadedBytes(trial);
    // At equal bytes, a load is cheaper than recomputing. A guarded kernel usually exits at once,
    // so its savings do not count.
    if (saved >= 0)
      readers.push_back(user);
    if (saved > 0 && !user->isGuarded())
      gain += saved;
  }
  if (!isStored && gain <= 0)
    return;
  if (!isStored)
    (*writer)->roots.push_back({.op = map, .reason = reusedReason});
  for (FusionGroup *reader : readers)
    reader->loaded.insert(map);
}

/// Considers each map, from consumers to producers, so that a chain is cut only once, at its end.
void storeSharedMaps(ArrayRef<Operation *> ops, std::vector<FusionGroup> &groups) {
  // A backward slice only shrinks from here on, so these are all the groups that may compute each
  // map.
  DenseMap<Operation *, SmallVector<FusionGroup *>> computers;
  for (FusionGroup &group : groups)
    if (!group.call())
      for (Operation *op : group.backwardSlice().ops)
        computers[op].push_back(&group);

  for (Operation *op : llvm::reverse(ops)) {
    auto map = dyn_cast<step::MapOp>(op);
    if (!map || map.getTransient())
      continue;
    SmallVector<FusionGroup *> &users = computers[map];
    llvm::erase_if(users, [&](FusionGroup *user) {
      return !llvm::is_contained(user->backwardSlice().ops, op);
    });
    if (users.size() > 1)
      storeIfCheaper(map, users);
  }
}

/// Returns `reader` as it would be if it recomputed `map` from what `writer` loads or stores.
FusionGroup recomputing(FusionGroup reader, Value map, const FusionGroup &writer) {
  reader.loaded.insert_range(writer.loaded);
  for (const FusionRoot &root : writer.roots)
    if (step::isRecomputable(root.op))
      reader.loaded.insert(root.op->getResult(0));
  reader.loaded.erase(map);
  return reader;
}

/// Has readers recompute a map whose store no longer pays, now that one of its inputs is stored
/// too.
void reconsiderStores(std::vector<FusionGroup> &groups) {
  DenseMap<Value, SetVector<FusionGroup *>> readers;
  auto noteLoads = [&](FusionGroup &group) {
    for (Value load : group.backwardSlice().loads)
      readers[load].insert(&group);
  };
  for (FusionGroup &writer : llvm::reverse(groups)) {
    if (writer.call())
      continue;
    for (const FusionRoot &root : writer.roots) {
      if (root.reason != reusedReason || mustBeStored(root.op))
        continue;
      Value map = root.op->getResult(0);
      const SetVector<FusionGroup *> affected = readers.lookup(map);
      int64_t gain = writer.bytesOf(map);
      for (FusionGroup *reader : affected)
        if (!reader->isGuarded())
          gain += loadedBytes(*reader) - loadedBytes(recomputing(*reader, map, writer));
      if (gain <= 0)
        continue;
      for (FusionGroup *reader : affected)
        noteLoads(*reader = recomputing(*reader, map, writer));
    }
    noteLoads(writer);
  }
}

void dropUnreadStores(std::vector<FusionGroup> &groups) {
  DenseSet<Value> loaded;
  for (FusionGroup &group : llvm::reverse(groups)) {
    if (group.call())
      continue;
    llvm::erase_if(group.roots, [&](const FusionRoot &root) {
      return step::isRecomputable(root.op) && !mustBeStored(root.op) &&
             !loaded.contains(root.op->getResult(0));
    });
    loaded.insert_range(group.backwardSlice().loads);
  }
  std::erase_if(groups, [](const FusionGroup &group) { return group.roots.empty(); });
}

} // namespace

void chooseMaterialization(ArrayRef<Operation *> ops, std::vector<FusionGroup> &groups) {
  storeSharedMaps(ops, groups);
  reconsiderStores(groups);
  dropUnreadStores(groups);
  // Put the roots in program order, so that a model's repeated blocks give identical kernels.
  for (FusionGroup &group : groups)
    llvm::sort(group.roots, [](const FusionRoot &a, const FusionRoot &b) {
      if (a.op == b.op)
        return a.piece < b.piece;
      return a.op->getBlock() == b.op->getBlock() ? a.op->isBeforeInBlock(b.op)
                                                  : step::isInBackward(b.op);
    });
}

} // namespace f8c::compiler
