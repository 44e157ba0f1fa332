#include "compiler/passes/Stores.h"

using namespace mlir;

namespace f8c {
namespace {

int64_t loadedBytes(const TaskGroup &group) {
  return llvm::sum_of(
      llvm::map_range(group.cone().loads, [&](Value load) { return group.bytesOf(load); }));
}

/// Stores `map` if that moves fewer bytes than computing it in each of `users`, which are in order.
void storeIfCheaper(step::MapOp map, ArrayRef<TaskGroup *> users) {
  auto storesMap = [&](TaskGroup *group) {
    return llvm::any_of(group->tasks, [&](Task task) { return task.op == map; });
  };
  const bool isStored = llvm::any_of(users, storesMap);
  const auto *writer = llvm::find_if(users, [&](TaskGroup *group) {
    return isStored ? storesMap(group) : !group->isGuarded() && group->bytesOf(map) > 0;
  });
  if (writer == users.end())
    return;

  int64_t gain = -(*writer)->bytesOf(map);
  SmallVector<TaskGroup *> readers;
  for (TaskGroup *user : ArrayRef(writer + 1, users.end())) {
    TaskGroup trial = *user;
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
  for (TaskGroup *reader : readers)
    reader->loaded.insert(map);
}

/// Goes from consumers to producers, so that a chain is cut once, at its end.
void storeSharedMaps(ArrayRef<Operation *> ops, std::vector<TaskGroup> &groups) {
  // A cone only shrinks from here on, so these are all the groups that may compute each map.
  DenseMap<Operation *, SmallVector<TaskGroup *>> computers;
  for (TaskGroup &group : groups)
    if (!group.call())
      for (Operation *op : group.cone().ops)
        computers[op].push_back(&group);

  for (Operation *op : llvm::reverse(ops)) {
    auto map = dyn_cast<step::MapOp>(op);
    if (!map || map.getTransient())
      continue;
    SmallVector<TaskGroup *> &users = computers[map];
    llvm::erase_if(users,
                   [&](TaskGroup *user) { return !llvm::is_contained(user->cone().ops, op); });
    if (users.size() > 1)
      storeIfCheaper(map, users);
  }
}

/// `reader`, computing `map` from what its `writer` loads or stores.
TaskGroup recomputing(TaskGroup reader, Value map, const TaskGroup &writer) {
  reader.loaded.insert_range(writer.loaded);
  for (const Task &task : writer.tasks)
    if (isa<step::MapOp, step::RowReduceOp>(task.op))
      reader.loaded.insert(task.op->getResult(0));
  reader.loaded.erase(map);
  return reader;
}

/// A store that paid when it was chosen may not once a map behind it is stored too.
void reconsiderStores(std::vector<TaskGroup> &groups) {
  DenseMap<Value, SetVector<TaskGroup *>> readers;
  auto noteLoads = [&](TaskGroup &group) {
    for (Value load : group.cone().loads)
      readers[load].insert(&group);
  };
  for (TaskGroup &writer : llvm::reverse(groups)) {
    if (writer.call())
      continue;
    for (const Task &task : writer.tasks) {
      if (task.reason != reusedReason || mustBeStored(task.op))
        continue;
      Value map = task.op->getResult(0);
      const SetVector<TaskGroup *> affected = readers.lookup(map);
      int64_t gain = writer.bytesOf(map);
      for (TaskGroup *reader : affected)
        if (!reader->isGuarded())
          gain += loadedBytes(*reader) - loadedBytes(recomputing(*reader, map, writer));
      if (gain <= 0)
        continue;
      for (TaskGroup *reader : affected)
        noteLoads(*reader = recomputing(*reader, map, writer));
    }
    noteLoads(writer);
  }
}

void dropUnreadStores(std::vector<TaskGroup> &groups) {
  DenseSet<Value> loaded;
  for (TaskGroup &group : llvm::reverse(groups)) {
    if (group.call())
      continue;
    llvm::erase_if(group.tasks, [&](const Task &task) {
      return isa<step::MapOp, step::RowReduceOp>(task.op) && !mustBeStored(task.op) &&
             !loaded.contains(task.op->getResult(0));
    });
    loaded.insert_range(group.cone().loads);
  }
  std::erase_if(groups, [](const TaskGroup &group) { return group.tasks.empty(); });
}

} // namespace

void chooseStores(ArrayRef<Operation *> ops, std::vector<TaskGroup> &groups) {
  storeSharedMaps(ops, groups);
  reconsiderStores(groups);
  dropUnreadStores(groups);
  // However its tasks came about, a repeated block then gives the same kernel.
  for (TaskGroup &group : groups)
    llvm::sort(group.tasks, [](const Task &a, const Task &b) {
      if (a.op == b.op)
        return a.piece < b.piece;
      return a.op->getBlock() == b.op->getBlock() ? a.op->isBeforeInBlock(b.op)
                                                  : step::isInBackward(b.op);
    });
}

} // namespace f8c
