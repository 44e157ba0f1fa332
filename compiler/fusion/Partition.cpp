#include "compiler/fusion/Partition.h"

#include "compiler/fusion/Materialization.h"
#include "dialects/Step/Arithmetic.h"
#include "dialects/Step/Groups.h"

#include <map>
#include <queue>

using namespace mlir;

namespace f8c::compiler {
namespace {

/// Keeps a kernel's live values inside a GPU thread's registers, and the positions of its
/// gradients inside a launch's 64-bit mask.
constexpr size_t maxRoots = 12;

/// Code generation takes more than linear time in a kernel's size, so a longer chain is stored
/// along the way. A map counts once more for each `opsPerMap` ops in its block.
constexpr size_t maxMapsInChain = 64, opsPerMap = 8;

/// A map whose slice loads more matrices than this is a running total, such as a residual stream.
/// It is stored and never recomputed, which keeps the work for each block of a deep model constant.
constexpr int64_t maxLoadsRepeated = 6;

size_t lengthOf(const BackwardSlice &slice) {
  size_t length = slice.ops.size();
  for (Operation *op : slice.ops)
    if (isa<step::MapOp>(op))
      length += op->getRegion(0).front().getOperations().size() / opsPerMap;
  return length;
}

/// Estimates a group's register pressure, in roots. A root whose blocks span rows buffers its
/// input, and counts once more for each byte of an element.
size_t pressureOf(const FusionGroup &group) {
  size_t pressure = group.roots.size();
  for (const FusionRoot &root : group.roots)
    if (root.fusible().getBlockShape()[0] != 1)
      pressure += getElementTypeOrSelf(root.whole()).getIntOrFloatBitWidth() / 8;
  return pressure;
}

/// Returns whether `map` is one row that some user broadcasts to many.
bool isBroadcastRow(step::MapOp map) {
  return step::hasOneRow(map) && step::widthOf(map) > 1 &&
         llvm::any_of(map->getUsers(), [](Operation *user) {
           return isa<step::MapOp>(user) && !step::hasOneRow(user->getResult(0));
         });
}

bool hasExpensiveOp(const BackwardSlice &slice) {
  auto isExpensive = [](Operation &op) {
    const step::Arithmetic *arithmetic = step::findArithmetic(&op);
    return arithmetic && arithmetic->isExpensive;
  };
  return llvm::any_of(slice.ops, [&](Operation *op) {
    return isa<step::MapOp>(op) && llvm::any_of(op->getRegion(0).front(), isExpensive);
  });
}

bool isRowReduction(Value value) {
  auto fusible = value.getDefiningOp<step::FusibleOpInterface>();
  return fusible && fusible.needsWholeRows();
}

bool agreeOnGroups(const FusionGroup &a, const FusionGroup &b) {
  const std::optional<Value> ofA = a.rowGroups(), ofB = b.rowGroups();
  return !ofA || !ofB || ofA == ofB;
}

/// Partitions roots greedily, in program order. Each root joins the group with which it shares the
/// most bytes, unless that would make a cycle in the graph of groups.
class Grouper {
public:
  Grouper(bool fuse, const TargetTraits &target) : fuse(fuse), target(target) {}

  /// Adds the roots that `op` needs, if any.
  void add(Operation *op) {
    auto cast = dyn_cast<step::CastOp>(op);
    // The plan for reports speculates too, so that it counts the same guesses as the fused plan.
    if (cast && cast.getGuess() &&
        (fuse || llvm::any_of(op->getUsers(), llvm::IsaPred<step::ProbeOp>))) {
      addRoot({op, Stage::Guess});
      addRoot({op, Stage::Recast});
    } else if (auto map = dyn_cast<step::MapOp>(op)) {
      addMap(map);
    } else if (step::isTransient(op)) {
      if (mustBeStored(op))
        addRoot({op});
    } else if (auto concat = dyn_cast<step::ConcatOp>(op)) {
      if (!llvm::all_of(op->getUsers(), [&](Operation *user) { return takesPieces(user, concat); }))
        addRoot({op});
    } else if (isa<step::FusibleOpInterface>(op) || op->hasTrait<step::RuntimeCall>()) {
      addRoot({op});
      if (step::isRecomputable(op))
        stored[op->getResult(0)] = Reuse::InKernel;
    }
  }

  /// Returns the groups in topological order, with ties broken by their first roots.
  std::vector<FusionGroup> takeOrdered() {
    std::vector<size_t> unmet(groups.size());
    for (const SetVector<unsigned> &ofGroup : successors)
      for (const unsigned successor : ofGroup)
        ++unmet[successor];
    // A ready barrier has priority, so that it delays none of its successors.
    using Turn = std::pair<bool, unsigned>;
    std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready;
    auto release = [&](unsigned index) { ready.emplace(!groups[index].roots.empty(), index); };
    for (unsigned index = 0; index < groups.size(); ++index)
      if (unmet[index] == 0)
        release(index);
    std::vector<FusionGroup> ordered;
    while (!ready.empty()) {
      const unsigned index = ready.top().second;
      ready.pop();
      ordered.push_back(std::move(groups[index]));
      for (const unsigned successor : successors[index])
        if (--unmet[successor] == 0)
          release(successor);
    }
    assert(ordered.size() == groups.size() && "joining made a cycle");
    std::erase_if(ordered, [](const FusionGroup &group) { return group.roots.empty(); });
    return ordered;
  }

private:
  /// Whether a root may take a stored value from registers, by joining the group that stores it.
  enum class Reuse : uint8_t { InKernel, FromMemory };

  /// The groups that write what a root reads. The root cannot join those in `finished`, whose
  /// results it can only load.
  struct Predecessors {
    SetVector<unsigned> all;
    DenseSet<unsigned> finished;
  };

  void store(step::MapOp map, Reuse reuse, StringRef reason) {
    addRoot({.op = map, .reason = reason});
    stored[map] = reuse;
  }

  /// Makes `map` a root if it must be stored, or if recomputing it is plainly worse.
  /// Materialization decides for the other maps, once the groups are known.
  void addMap(step::MapOp map) {
    if (isa<FloatType>(map.getType().getElementType()) && !map.getInputs().empty()) {
      const BackwardSlice slice = backwardSliceOf({map});
      const FusionGroup alone{{{map}}};
      auto isMatrix = [&](Value load) { return alone.bytesOf(load) > 0; };
      if (!fuse && !map.getTransient())
        return store(map, Reuse::FromMemory, "fusion is off");
      if (isBroadcastRow(map) && hasExpensiveOp(slice))
        return store(map, Reuse::FromMemory, "every row would otherwise compute it again");
      if (lengthOf(slice) >= maxMapsInChain)
        return store(map, Reuse::FromMemory, "its chain of ops is too long");
      if (!map.getTransient() && llvm::count_if(slice.loads, isMatrix) > maxLoadsRepeated)
        return store(map, Reuse::InKernel, reusedReason);
    }
    if (mustBeStored(map))
      addRoot({map});
  }

  /// Returns whether `user` can process `concat` piece by piece. Only the last piece may end inside
  /// a block, or where the result has padding.
  bool takesPieces(Operation *user, step::ConcatOp concat) const {
    auto fusible = dyn_cast<step::FusibleOpInterface>(user);
    if (!fusible || !fusible.acceptsPieces())
      return false;
    const int64_t multiple =
        std::max(paddingOf(user->getResult(0), target), fusible.getBlockShape()[1]);
    return llvm::all_of(concat.getPieces().drop_back(),
                        [&](Value piece) { return step::widthOf(piece) % multiple == 0; });
  }

  /// Places `root`, or one copy of it for each piece if it takes a concat piece by piece.
  void addRoot(FusionRoot root) {
    auto concat = root.fusible() ? root.whole().getDefiningOp<step::ConcatOp>() : nullptr;
    unsigned writer = 0;
    if (concat && (root.op == concat || takesPieces(root.op, concat))) {
      SmallVector<unsigned> hosts;
      for (const auto [piece, offset] : llvm::enumerate(concat.offsets())) {
        root.piece = piece;
        root.firstColumn = offset;
        hosts.push_back(place(root));
      }
      writer = addBarrier(hosts);
    } else {
      writer = place(root);
    }
    for (Value result : root.op->getResults())
      writers[result] = writer;
  }

  /// Adds a *barrier*: a group with no roots that succeeds all of `hosts`. When n pieces each read
  /// what n others write, that takes 2n edges in place of n^2.
  unsigned addBarrier(ArrayRef<unsigned> hosts) {
    for (const unsigned host : hosts)
      successors[host].insert(groups.size());
    groups.emplace_back();
    successors.emplace_back();
    return groups.size() - 1;
  }

  /// Puts `root` into a group, new or old, and returns the index of that group.
  unsigned place(FusionRoot root) {
    FusionGroup alone{.roots = {root}, .backward = step::isInBackward(root.op)};
    const BackwardSlice slice =
        alone.call() ? BackwardSlice{{}, root.op->getOperands()} : backwardSliceOf(root);
    const Predecessors predecessors = predecessorsOf(root, slice);
    const SmallVector<Value> shareable =
        fuse && !alone.call() ? sharedBy(alone, slice) : SmallVector<Value>();

    const unsigned index = findHost(alone, shareable, predecessors).value_or(groups.size());
    if (index == groups.size()) {
      groups.push_back(std::move(alone));
      successors.emplace_back();
    } else {
      groups[index].roots.push_back(root);
    }
    for (Value load : slice.loads)
      if (const auto writer = writers.find(load);
          writer == writers.end() || writer->second != index)
        groups[index].loaded.insert(load);
    for (const unsigned predecessor : predecessors.all)
      if (predecessor != index)
        successors[predecessor].insert(index);
    for (Value value : shareable)
      groupsSharing(value, groups[index]).insert(index);
    return index;
  }

  BackwardSlice backwardSliceOf(FusionRoot root) const {
    return findBackwardSlice(root, [&](Value value) { return stored.contains(value); });
  }

  /// Returns the loads and results in `slice` that are worth sharing with another root. A view
  /// counts as its storage, since slices of one matrix may lie in the same cache lines.
  static SmallVector<Value> sharedBy(const FusionGroup &alone, const BackwardSlice &slice) {
    SmallVector<Value> values;
    for (Value load : slice.loads)
      if (alone.bytesOf(load) > 0 || isRowReduction(load))
        values.push_back(step::storageOf(load));
    for (Operation *op : slice.ops)
      if (!step::isTransient(op) && (!isa<step::MapOp>(op) || alone.bytesOf(op->getResult(0)) > 0))
        values.push_back(op->getResult(0));
    return values;
  }

  Predecessors predecessorsOf(FusionRoot root, const BackwardSlice &slice) const {
    SmallVector<Value> reads = slice.loads;
    for (Value load : slice.loads)
      if (auto gather = load.getDefiningOp<step::GatherOp>())
        reads.push_back(gather.getRows());
    if (Value rowGroups = step::groupsOf(root.op))
      reads.push_back(rowGroups);
    // A guess uses only the history, which no kernel writes.
    if (root.fusible() && root.stage != Stage::Guess)
      llvm::append_range(reads, root.fusible().getMemoryInputs());
    // A recast overwrites what the guess has written.
    if (root.stage == Stage::Recast)
      reads.push_back(root.op->getResult(0));
    Predecessors predecessors;
    for (Value read : reads)
      if (const auto writer = writers.find(step::storageOf(read)); writer != writers.end()) {
        predecessors.all.insert(writer->second);
        if (stored.lookup_or(read, Reuse::FromMemory) == Reuse::FromMemory)
          predecessors.finished.insert(writer->second);
      }
    return predecessors;
  }

  /// Returns whether one tile can serve `group` and `added`. A tile of whole rows is at most one
  /// band high. Were it as high as a taller block, there would be too few tiles to fill a GPU, and
  /// each would overflow the cache.
  bool hasTileFor(const FusionGroup &group, const FusionRoot &added) const {
    bool reducesRows = false, isHigh = false;
    for (const FusionRoot &root : llvm::concat<const FusionRoot>(group.roots, ArrayRef(added))) {
      isHigh |= root.fusible().getBlockShape()[0] > target.bandRows;
      reducesRows |= root.fusible().needsWholeRows();
    }
    return !(reducesRows && isHigh);
  }

  /// Returns the groups that share `value`, and have the pass, the guard and the size of `like`.
  SetVector<unsigned> &groupsSharing(Value value, const FusionGroup &like) {
    Type domain = like.domain().getType();
    return sharers[{value, step::rowsOf(domain), step::columnsOf(domain),
                    (like.backward ? 2 : 0) + (like.isGuarded() ? 1 : 0)}];
  }

  /// Returns the group that shares the most bytes with `alone`, among those that it can join.
  std::optional<unsigned> findHost(const FusionGroup &alone, ArrayRef<Value> shareable,
                                   const Predecessors &predecessors) {
    std::map<unsigned, int64_t> shared;
    for (Value value : shareable) {
      SetVector<unsigned> &candidates = groupsSharing(value, alone);
      candidates.remove_if([&](unsigned index) { return groups[index].isFull; });
      for (const unsigned index : candidates)
        if (!predecessors.finished.contains(index) && agreeOnGroups(groups[index], alone))
          shared[index] += alone.bytesOf(value);
    }
    // Joining a group that reaches one of the root's predecessors would make a cycle. Go from the
    // newest, so that each search can stop at a group that is already ruled out.
    SetVector<unsigned> earlier = predecessors.all;
    std::optional<unsigned> best;
    for (const auto &[index, bytes] : llvm::reverse(shared))
      if (reaches(index, earlier))
        earlier.insert(index);
      else if (!hasTileFor(groups[index], alone.roots.front()))
        groups[index].hasWrongTile = true;
      else if (pressureOf(groups[index]) + pressureOf(alone) > maxRoots)
        groups[index].isFull = true;
      else if (!best || bytes >= shared.at(*best))
        best = index;
    return best;
  }

  /// Returns whether a path leads from `start` to one of `goals`. A forward search is short,
  /// because a group that shares a value with a new root is usually recent.
  bool reaches(unsigned start, const SetVector<unsigned> &goals) const {
    SetVector<unsigned> reached;
    reached.insert(start);
    for (size_t next = 0; next < reached.size(); ++next)
      for (const unsigned successor : successors[reached[next]]) {
        if (goals.contains(successor))
          return true;
        reached.insert(successor);
      }
    return false;
  }

  bool fuse;
  TargetTraits target;
  /// The recomputable values that are stored, and that later groups therefore load.
  DenseMap<Value, Reuse> stored;
  std::vector<FusionGroup> groups;
  /// For each group, those that read what it writes.
  std::vector<SetVector<unsigned>> successors;
  /// The group that writes each value, or the barrier after those that write its pieces.
  DenseMap<Value, unsigned> writers;
  DenseMap<std::tuple<Value, Attribute, Attribute, int>, SetVector<unsigned>> sharers;
};

} // namespace

std::vector<FusionGroup> partition(func::FuncOp function, bool fuse, const TargetTraits &target) {
  const SmallVector<Operation *> ops = step::opsOf(function);
  Grouper grouper(fuse, target);
  for (Operation *op : ops)
    grouper.add(op);
  std::vector<FusionGroup> groups = grouper.takeOrdered();
  chooseMaterialization(ops, groups);
  return groups;
}

} // namespace f8c::compiler
