#include "compiler/passes/Partition.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/MapVector.h"

#include <queue>

using namespace mlir;

namespace f8c {
namespace {

/// Keeps a kernel's live values inside a GPU thread's registers, and the positions of its
/// gradients inside a launch's 64-bit mask.
constexpr size_t maxTasks = 12;

/// Code generation takes more than linear time in a kernel's size, so a longer chain is stored
/// along the way.
constexpr size_t maxMapsInChain = 64;

/// What `tasks` evaluate, back to the values that are no maps or that `isLoaded`.
Cone findCone(ArrayRef<Task> tasks, function_ref<bool(Value)> isLoaded) {
  Cone cone;
  DenseSet<Value> seen;
  // A value, and whether its inputs are done. Models may be too deep for recursion.
  SmallVector<std::pair<Value, bool>> pending;
  for (const Task &task : llvm::reverse(tasks))
    pending.emplace_back(task.source(), false);
  while (!pending.empty()) {
    const auto [value, inputsDone] = pending.pop_back_val();
    auto map = value.getDefiningOp<step::MapOp>();
    if (inputsDone) {
      cone.maps.push_back(map);
    } else if (!seen.insert(value).second) {
      continue;
    } else if (!map || isLoaded(value)) {
      cone.loads.push_back(value);
    } else {
      pending.emplace_back(value, true);
      for (Value input : llvm::reverse(map.getInputs()))
        pending.emplace_back(input, false);
    }
  }
  return cone;
}

bool isFree(step::MapOp map) {
  return map.getInputs().empty() || !isa<FloatType>(getElementTypeOrSelf(map.getType()));
}

/// Whether a GEMM or the caller reads the map, which must then be in memory.
bool mustBeStored(step::MapOp map) {
  return llvm::any_of(map->getUsers(), llvm::IsaPred<step::GemmOp, step::YieldOp, func::ReturnOp>);
}

int64_t elementBytes(Value value) {
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth() / 8;
}

int64_t loadedBytes(const Group &group) {
  int64_t bytes = 0;
  for (Value load : group.cone().loads)
    bytes += elementBytes(load);
  return bytes;
}

/// Forms groups from tasks, which it is given in program order.
class Grouper {
public:
  explicit Grouper(bool fuse) : fuse(fuse) {}

  void add(Operation *op) {
    auto map = dyn_cast<step::MapOp>(op);
    auto cast = dyn_cast<step::CastOp>(op);
    if (cast && cast.getGuess() && fuse) {
      add({op, Stage::Guess});
      add({op, Stage::Redo});
    } else if (map) {
      const bool isCut = !isFree(map) && (!fuse || coneOf({op}).maps.size() >= maxMapsInChain);
      if (isCut || mustBeStored(map))
        add(Task{op});
      if (isCut)
        cuts.insert(map);
    } else if (isa<step::CastOp, step::AmaxOp, step::ColumnSumOp, step::GemmOp>(op)) {
      add(Task{op});
    }
  }

  /// The groups in the order of their first tasks, as far as their needs allow.
  std::vector<Group> takeOrdered() {
    std::vector<SmallVector<unsigned>> followers(groups.size());
    std::vector<size_t> unmet(groups.size());
    std::priority_queue<unsigned, std::vector<unsigned>, std::greater<>> ready;
    for (unsigned index = 0; index < groups.size(); ++index) {
      for (const unsigned need : needs[index])
        followers[need].push_back(index);
      unmet[index] = needs[index].size();
      if (unmet[index] == 0)
        ready.push(index);
    }
    std::vector<Group> ordered;
    while (!ready.empty()) {
      const unsigned index = ready.top();
      ready.pop();
      ordered.push_back(std::move(groups[index]));
      for (const unsigned follower : followers[index])
        if (--unmet[follower] == 0)
          ready.push(follower);
    }
    assert(ordered.size() == groups.size() && "joining made a cycle");
    return ordered;
  }

private:
  void add(Task task) {
    Group alone{.tasks = {task}, .backward = step::isInBackward(task.op)};
    const Cone cone = alone.gemm() ? Cone{{}, task.op->getOperands()} : coneOf(task);
    const SetVector<unsigned> needed = writersOf(task, cone);

    SmallVector<Value> touched = cone.loads;
    for (step::MapOp map : cone.maps)
      if (!isFree(map))
        touched.push_back(map);
    if (!fuse || alone.gemm())
      touched.clear();

    const unsigned index = findHost(alone, touched, needed).value_or(groups.size());
    if (index == groups.size()) {
      groups.push_back(std::move(alone));
      needs.emplace_back();
    } else {
      groups[index].tasks.push_back(task);
    }
    groups[index].loaded.insert_range(cone.loads);
    needs[index].set_union(needed);
    for (Value value : touched)
      touchers[value].insert(index);
    for (Value result : task.op->getResults())
      writers[result] = index;
  }

  Cone coneOf(Task task) const {
    return findCone(task, [&](Value value) { return cuts.contains(value); });
  }

  /// The groups that must run before the task.
  SetVector<unsigned> writersOf(Task task, const Cone &cone) const {
    SmallVector<Value> reads = cone.loads;
    if (auto cast = dyn_cast<step::CastOp>(task.op); cast && task.stage != Stage::Guess) {
      llvm::append_range(reads, cast.getScale().getDefiningOp()->getOperands());
      reads.push_back(cast.getResult()); // What a redo overwrites.
    }
    SetVector<unsigned> found;
    for (Value read : reads)
      if (const auto writer = writers.find(read); writer != writers.end())
        found.insert(writer->second);
    return found;
  }

  /// The group that shares most with `alone` and that it can join.
  std::optional<unsigned> findHost(const Group &alone, ArrayRef<Value> touched,
                                   const SetVector<unsigned> &needed) {
    const llvm::BitVector earlier = closure(needed);
    std::map<unsigned, int64_t> shared;
    for (Value value : touched)
      for (const unsigned index : touchers[value])
        if (const Group &group = groups[index];
            !earlier[index] && group.backward == alone.backward &&
            group.isGuarded() == alone.isGuarded() && group.tasks.size() < maxTasks)
          shared[index] += elementBytes(value);
    if (shared.empty())
      return std::nullopt;
    return llvm::max_element(shared, llvm::less_second())->first;
  }

  /// `roots` and every group that they need, however indirectly.
  llvm::BitVector closure(const SetVector<unsigned> &roots) const {
    llvm::BitVector seen(groups.size());
    SmallVector<unsigned> pending(roots.begin(), roots.end());
    while (!pending.empty())
      if (const unsigned index = pending.pop_back_val(); !seen[index]) {
        seen.set(index);
        llvm::append_range(pending, needs[index]);
      }
    return seen;
  }

  bool fuse;
  /// Maps that every later task loads.
  DenseSet<Value> cuts;
  std::vector<Group> groups;
  std::vector<SetVector<unsigned>> needs;
  DenseMap<Value, unsigned> writers;
  DenseMap<Value, SetVector<unsigned>> touchers;
};

/// Stores `map` if that moves fewer bytes than computing it in each of `users`, which are in order.
void storeIfCheaper(step::MapOp map, ArrayRef<Group *> users) {
  auto storesMap = [&](Group *group) {
    return llvm::any_of(group->tasks, [&](Task task) { return task.op == map; });
  };
  const bool isStored = mustBeStored(map);
  const auto *writer = isStored ? llvm::find_if(users, storesMap)
                                : llvm::find_if_not(users, std::mem_fn(&Group::isGuarded));
  if (writer == users.end())
    return;

  int64_t gain = isStored ? 0 : -elementBytes(map);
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
    (*writer)->tasks.push_back({map});
  for (Group *reader : readers)
    reader->loaded.insert(map);
}

/// Goes from consumers to producers, so that a chain is cut once, at its end.
void storeSharedMaps(ArrayRef<Operation *> ops, std::vector<Group> &groups) {
  std::vector<DenseSet<Value>> computed(groups.size());
  auto refresh = [&](const Group &group) {
    DenseSet<Value> &values = computed[&group - groups.data()];
    values.clear();
    for (step::MapOp map : group.gemm() ? SmallVector<step::MapOp>() : group.cone().maps)
      values.insert(map);
  };
  llvm::for_each(groups, refresh);

  for (Operation *op : llvm::reverse(ops)) {
    auto map = dyn_cast<step::MapOp>(op);
    if (!map || isFree(map))
      continue;
    SmallVector<Group *> users;
    for (auto [group, values] : llvm::zip_equal(groups, computed))
      if (values.contains(map))
        users.push_back(&group);
    if (users.size() < 2)
      continue;
    storeIfCheaper(map, users);
    for (const Group *user : users)
      if (user->loaded.contains(map))
        refresh(*user);
  }
}

} // namespace

Value Task::source() const { return isa<step::MapOp>(op) ? op->getResult(0) : op->getOperand(0); }

step::GemmOp Group::gemm() const { return dyn_cast<step::GemmOp>(tasks.front().op); }

Cone Group::cone() const {
  return findCone(tasks, [&](Value value) { return loaded.contains(value); });
}

std::vector<Group> partition(func::FuncOp function, bool fuse) {
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(function.front()));
  if (step::BackwardOp backward = step::getBackward(function))
    llvm::append_range(ops, llvm::make_pointer_range(*backward.getBody()));

  Grouper grouper(fuse);
  for (Operation *op : ops)
    grouper.add(op);
  std::vector<Group> groups = grouper.takeOrdered();
  if (fuse)
    storeSharedMaps(ops, groups);
  return groups;
}

} // namespace f8c
