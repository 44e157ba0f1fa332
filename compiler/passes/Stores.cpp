#include "compiler/passes/Stores.h"

using namespace mlir;

namespace f8c {
namespace {

int64_t loadedBytes(const Group &group) {
  return llvm::sum_of(
      llvm::map_range(group.cone().loads, [&](Value load) { return group.bytesOf(load); }));
}

/// Stores `map` if that moves fewer bytes than computing it in each of `users`, which are in order.
void storeIfCheaper(step::MapOp map, ArrayRef<Group *> users) {
  auto storesMap = [&](Group *group) {
    return llvm::any_of(group->tasks, [&](Task task) { return task.op == map; });
  };
  const bool isStored = llvm::any_of(users, storesMap);
  const auto *writer = llvm::find_if(users, [&](Group *group) {
    return isStored ? storesMap(group) : !group->isGuarded() && group->bytesOf(map) > 0;
  });
  if (writer == users.end())
    return;

  int64_t gain = -(*writer)->bytesOf(map);
  SmallVector<Group *> readers;
  for (Group *user : ArrayRef(writer + 1, users.end())) {
    Group trial = *user;
    trial.loaded.insert(map);
    const int64_t saved = loadedBytes(*user) - loadedBytes(trial);
    // At equal bytes a load is less work. A kernel that exits at once moves nothing either way.
    if (saved >= 0)
      readers.push_back(user);
    if (saved > 0 && !user->isGuarded())
      gain += saved;
  }
  if (!isStored && gain <= 0)
    return;
  if (!isStored)
    (*writer)->tasks.push_back({.op = map, .reason = reusedReason});
  for (Group *reader : readers)
    reader->loaded.insert(map);
}

/// Goes from consumers to producers, so that a chain is cut once, at its end.
void storeSharedMaps(ArrayRef<Operation *> ops, std::vector<Group> &groups) {
  // A cone only shrinks from here on, so these are all the groups that may compute each map.
  DenseMap<Operation *, SmallVector<Group *>> computers;
  for (Group &group : groups)
    if (!group.call())
      for (Operation *op : group.cone().ops)
        computers[op].push_back(&group);

  for (Operation *op : llvm::reverse(ops)) {
    auto map = dyn_cast<step::MapOp>(op);
    if (!map || map.getTransient())
      continue;
    SmallVector<Group *> &users = computers[map];
    llvm::erase_if(users, [&](Group *user) { return !llvm::is_contained(user->cone().ops, op); });
    if (users.size() > 1)
      storeIfCheaper(map, users);
  }
}

/// `reader`, computing `map` from what its `writer` loads or stores.
Group recomputing(Group reader, Value map, const Group &writer) {
  reader.loaded.insert_range(writer.loaded);
  for (const Task &task : writer.tasks)
    if (isa<step::MapOp, step::RowReduceOp>(task.op))
      reader.loaded.insert(task.op->getResult(0));
  reader.loaded.erase(map);
  return reader;
}

/// A store that paid when it was chosen may not once a map behind it is stored too.
void reconsiderStores(std::vector<Group> &groups) {
  DenseMap<Value, SetVector<Group *>> readers;
  auto noteLoads = [&](Group &group) {
    for (Value load : group.cone().loads)
      readers[load].insert(&group);
  };
  for (Group &writer : llvm::reverse(groups)) {
    if (writer.call())
      continue;
    for (const Task &task : writer.tasks) {
      if (task.reason != reusedReason || mustBeStored(task.op))
        continue;
      Value map = task.op->getResult(0);
      const SetVector<Group *> affected = readers.lookup(map);
      int64_t gain = writer.bytesOf(map);
      for (Group *reader : affected)
        if (!reader->isGuarded())
          gain += loadedBytes(*reader) - loadedBytes(recomputing(*reader, map, writer));
      if (gain <= 0)
        continue;
      for (Group *reader : affected)
        noteLoads(*reader = recomputing(*reader, map, writer));
    }
    noteLoads(writer);
  }
}

void dropUnreadStores(std::vector<Group> &groups) {
  DenseSet<Value> loaded;
  for (Group &group : llvm::reverse(groups)) {
    if (group.call())
      continue;
    llvm::erase_if(group.tasks, [&](const Task &task) {
      return isa<step::MapOp, step::RowReduceOp>(task.op) && !mustBeStored(task.op) &&
             !loaded.contains(task.op->getResult(0));
    });
    loaded.insert_range(group.cone().loads);
  }
  std::erase_if(groups, [](const Group &group) { return group.tasks.empty(); });
}

} // namespace

void chooseStores(ArrayRef<Operation *> ops, std::vector<Group> &groups) {
  storeSharedMaps(ops, groups);
  reconsiderStores(groups);
  dropUnreadStores(groups);
  // However its tasks came about, a repeated block then gives the same kernel.
  for (Group &group : groups)
    llvm::sort(group.tasks, [](const Task &a, const Task &b) {
      if (a.op == b.op)
        return a.piece < b.piece;
      return a.op->getBlock() == b.op->getBlock() ? a.op->isBeforeInBlock(b.op)
                                                  : step::isInBackward(b.op);
    });
}

} // namespace f8c
