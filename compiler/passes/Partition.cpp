#include "compiler/passes/Partition.h"

#include <map>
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
    std::vector<size_t> unmet(groups.size());
    for (const SetVector<unsigned> &ofGroup : followers)
      for (const unsigned follower : ofGroup)
        ++unmet[follower];
    std::priority_queue<unsigned, std::vector<unsigned>, std::greater<>> ready;
    for (unsigned index = 0; index < groups.size(); ++index)
      if (unmet[index] == 0)
        ready.push(index);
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
      followers.emplace_back();
    } else {
      groups[index].tasks.push_back(task);
    }
    groups[index].loaded.insert_range(cone.loads);
    for (const unsigned need : needed)
      followers[need].insert(index);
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
    std::map<unsigned, int64_t> shared;
    for (Value value : touched)
      for (const unsigned index : touchers[value])
        if (const Group &group = groups[index]; group.backward == alone.backward &&
                                                group.isGuarded() == alone.isGuarded() &&
                                                group.tasks.size() < maxTasks)
          shared[index] += elementBytes(value);
    // Newest first, so that each search can end at a group that the last one ruled out.
    SetVector<unsigned> earlier = needed;
    for (const unsigned index : llvm::reverse(llvm::make_first_range(shared)))
      if (leadsTo(index, earlier))
        earlier.insert(index);
    std::erase_if(shared, [&](const auto &entry) { return earlier.contains(entry.first); });
    if (shared.empty())
      return std::nullopt;
    return llvm::max_element(shared, llvm::less_second())->first;
  }

  /// Whether `start` is one of `goals`, or must run before one. Going forwards keeps the search
  /// short, because a group that shares a value with a new task is mostly recent.
  bool leadsTo(unsigned start, const SetVector<unsigned> &goals) const {
    SetVector<unsigned> reached;
    reached.insert(start);
    for (size_t next = 0; next < reached.size(); ++next) {
      if (goals.contains(reached[next]))
        return true;
      reached.set_union(followers[reached[next]]);
    }
    return false;
  }

  bool fuse;
  /// Maps that every later task loads.
  DenseSet<Value> cuts;
  std::vector<Group> groups;
  /// For each group, those that read what it writes.
  std::vector<SetVector<unsigned>> followers;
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
  // A cone only shrinks from here on, so these are all the groups that may compute each map.
  DenseMap<Operation *, SmallVector<Group *>> computers;
  for (Group &group : groups)
    if (!group.gemm())
      for (step::MapOp map : group.cone().maps)
        computers[map].push_back(&group);

  for (Operation *op : llvm::reverse(ops)) {
    auto map = dyn_cast<step::MapOp>(op);
    if (!map || isFree(map))
      continue;
    SmallVector<Group *> &users = computers[map];
    llvm::erase_if(users, [&](Group *user) { return !llvm::is_contained(user->cone().maps, map); });
    if (users.size() > 1)
      storeIfCheaper(map, users);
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
