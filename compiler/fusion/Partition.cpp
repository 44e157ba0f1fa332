#include "compiler/fusion/Partition.h"

#include "compiler/fusion/Materialization.h"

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

/// A map over more matrices than this is a running total, such as a residual stream. No later
/// kernel computes it again, which keeps the work for each block of a deep model constant.
constexpr int64_t maxLoadsRepeated = 6;

size_t lengthOf(const BackwardSlice &slice) {
  return llvm::sum_of(llvm::map_range(slice.ops, [](Operation *op) -> size_t {
    return 1 +
           (isa<step::MapOp>(op) ? op->getRegion(0).front().getOperations().size() / opsPerMap : 0);
  }));
}

/// In roots. A cast whose blocks span rows holds on to its wide values.
size_t weightOf(const FusionGroup &group) {
  return llvm::sum_of(llvm::map_range(group.roots, [](const FusionRoot &root) -> size_t {
    auto cast = dyn_cast<step::BlockCastOp>(root.op);
    return 1 + (cast && cast.getBlock()[0] != 1
                    ? cast.getInput().getType().getElementTypeBitWidth() / 8
                    : 0);
  }));
}

bool isSpreadOverRows(step::MapOp map) {
  return step::hasOneRow(map) && step::widthOf(map) > 1 &&
         llvm::any_of(map->getUsers(), [](Operation *user) {
           return isa<step::MapOp>(user) && !step::hasOneRow(user->getResult(0));
         });
}

bool hasDearOp(const BackwardSlice &slice) {
  return llvm::any_of(slice.ops, [](Operation *op) {
    return isa<step::MapOp>(op) &&
           llvm::any_of(op->getRegion(0).front(),
                        llvm::IsaPred<arith::DivFOp, math::SqrtOp, math::ExpOp, math::Exp2Op,
                                      math::LogOp, math::Log2Op, math::RoundEvenOp>);
  });
}

/// Forms groups from roots, which it is given in program order.
class Grouper {
public:
  Grouper(bool fuse, const TargetTraits &target) : fuse(fuse), target(target) {}

  void add(Operation *op) {
    auto cast = dyn_cast<step::CastOp>(op);
    // A report counts the guesses that the fused plan would make.
    if (cast && cast.getGuess() &&
        (fuse || llvm::any_of(op->getUsers(), llvm::IsaPred<step::ProbeOp>))) {
      addPieces({op, Stage::Guess});
      addPieces({op, Stage::Redo});
    } else if (auto map = dyn_cast<step::MapOp>(op)) {
      addMap(map);
    } else if (isa<step::RowReduceOp>(op)) {
      addPieces({op});
      stored[op->getResult(0)] = Reuse::InKernel;
    } else if (isa<step::CastOp, step::BlockCastOp, step::AmaxOp, step::AmaxesOp, step::ColumnSumOp,
                   step::GemmOp, step::ProbeOp>(op) ||
               (isa<step::ConcatOp>(op) && !llvm::all_of(op->getUsers(), [&](Operation *user) {
                  return takesPieces(user, llvm::cast<step::ConcatOp>(op));
                }))) {
      addPieces({op});
    }
  }

  /// The groups in the order of their first roots, as far as their needs allow.
  std::vector<FusionGroup> takeOrdered() {
    std::vector<size_t> unmet(groups.size());
    for (const SetVector<unsigned> &ofGroup : followers)
      for (const unsigned follower : ofGroup)
        ++unmet[follower];
    // A barrier goes as soon as it can, so that it delays nothing.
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
      for (const unsigned follower : followers[index])
        if (--unmet[follower] == 0)
          release(follower);
    }
    assert(ordered.size() == groups.size() && "joining made a cycle");
    std::erase_if(ordered, [](const FusionGroup &group) { return group.roots.empty(); });
    return ordered;
  }

private:
  /// Whether a root may take a stored value from registers, by joining the group that stores it.
  enum class Reuse : uint8_t { InKernel, FromMemory };

  /// The groups that must run before a root, and those of them that it therefore cannot join.
  struct Needs {
    SetVector<unsigned> all;
    DenseSet<unsigned> finished;
  };

  void store(step::MapOp map, Reuse reuse, StringRef reason) {
    addPieces({.op = map, .reason = reason});
    stored[map] = reuse;
  }

  void addMap(step::MapOp map) {
    if (isa<FloatType>(map.getType().getElementType()) && !map.getInputs().empty()) {
      const BackwardSlice slice = backwardSliceOf({map});
      const FusionGroup alone{{{map}}};
      auto isMatrix = [&](Value load) { return alone.bytesOf(load) > 0; };
      if (!fuse && !map.getTransient())
        return store(map, Reuse::FromMemory, "fusion is off");
      if (isSpreadOverRows(map) && hasDearOp(slice))
        return store(map, Reuse::FromMemory, "every row would otherwise compute it again");
      if (lengthOf(slice) >= maxMapsInChain)
        return store(map, Reuse::FromMemory, "its chain of ops is too long");
      if (!map.getTransient() && llvm::count_if(slice.loads, isMatrix) > maxLoadsRepeated)
        return store(map, Reuse::InKernel, reusedReason);
    }
    if (mustBeStored(map))
      addPieces({map});
  }

  /// Only the last piece of a cast can end in padding, or inside a block.
  bool takesPieces(Operation *user, step::ConcatOp concat) const {
    if (!isa<step::CastOp, step::BlockCastOp>(user))
      return isa<step::AmaxOp, step::AmaxesOp, step::ColumnSumOp>(user);
    int64_t multiple = paddingOf(user->getResult(0), target);
    if (auto cast = dyn_cast<step::BlockCastOp>(user))
      multiple = std::max(multiple, cast.getBlock()[1]);
    return llvm::all_of(concat.getPieces().drop_back(),
                        [&](Value piece) { return step::widthOf(piece) % multiple == 0; });
  }

  /// Adds `root` once for each piece of its concat, if it can take them one by one.
  void addPieces(FusionRoot root) {
    auto concat = root.whole().getDefiningOp<step::ConcatOp>();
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

  /// Adds a group with no roots that follows all of `hosts`. When n pieces each read what n others
  /// write, that takes 2n edges in place of n^2.
  unsigned addBarrier(ArrayRef<unsigned> hosts) {
    for (const unsigned host : hosts)
      followers[host].insert(groups.size());
    groups.emplace_back();
    followers.emplace_back();
    return groups.size() - 1;
  }

  unsigned place(FusionRoot root) {
    FusionGroup alone{.roots = {root}, .backward = step::isInBackward(root.op)};
    const BackwardSlice slice =
        alone.call() ? BackwardSlice{{}, root.op->getOperands()} : backwardSliceOf(root);
    const Needs needs = needsOf(root, slice);
    const SmallVector<Value> touched =
        fuse && !alone.call() ? sharedBy(alone, slice) : SmallVector<Value>();

    const unsigned index = findHost(alone, touched, needs).value_or(groups.size());
    if (index == groups.size()) {
      groups.push_back(std::move(alone));
      followers.emplace_back();
    } else {
      groups[index].roots.push_back(root);
    }
    for (Value load : slice.loads)
      if (const auto writer = writers.find(load);
          writer == writers.end() || writer->second != index)
        groups[index].loaded.insert(load);
    for (const unsigned need : needs.all)
      if (need != index)
        followers[need].insert(index);
    for (Value value : touched)
      touchersOf(value, groups[index]).insert(index);
    return index;
  }

  BackwardSlice backwardSliceOf(FusionRoot root) const {
    return findBackwardSlice(root, [&](Value value) { return stored.contains(value); });
  }

  /// What is worth sharing with another root. Slices of one matrix may lie in the same cache lines.
  static SmallVector<Value> sharedBy(const FusionGroup &alone, const BackwardSlice &slice) {
    SmallVector<Value> values;
    for (Value load : slice.loads)
      if (alone.bytesOf(load) > 0 || load.getDefiningOp<step::RowReduceOp>())
        values.push_back(step::storageOf(load));
    for (Operation *op : slice.ops)
      if (auto map = dyn_cast<step::MapOp>(op);
          !map || (!map.getTransient() && alone.bytesOf(map) > 0))
        values.push_back(op->getResult(0));
    return values;
  }

  Needs needsOf(FusionRoot root, const BackwardSlice &slice) const {
    SmallVector<Value> reads = slice.loads;
    if (auto cast = dyn_cast<step::CastOp>(root.op); cast && root.stage != Stage::Guess) {
      llvm::append_range(reads, cast.getScale().getDefiningOp()->getOperands());
      reads.push_back(cast.getResult()); // What a redo overwrites.
    }
    if (auto cast = dyn_cast<step::BlockCastOp>(root.op); cast && cast.getAmaxes())
      reads.push_back(cast.getAmaxes());
    Needs needs;
    for (Value read : reads)
      if (const auto writer = writers.find(step::storageOf(read)); writer != writers.end()) {
        needs.all.insert(writer->second);
        if (stored.lookup_or(read, Reuse::FromMemory) == Reuse::FromMemory)
          needs.finished.insert(writer->second);
      }
    return needs;
  }

  /// A kernel that reduces whole rows has only a band of them at hand. If a block is higher, few
  /// such kernels could run side by side, and their rows would not stay in cache.
  bool hasTileFor(const FusionGroup &group, const FusionRoot &added) const {
    bool reducesRows = false, isHigh = false;
    for (const FusionRoot &root : llvm::concat<const FusionRoot>(group.roots, ArrayRef(added))) {
      auto cast = dyn_cast<step::BlockCastOp>(root.op);
      isHigh |= cast && cast.getBlock()[0] > target.bandRows;
      reducesRows |= isa<step::RowReduceOp>(root.op);
    }
    return !(reducesRows && isHigh);
  }

  /// The groups that touch `value`, and that have the pass, the guard and the size of `like`.
  SetVector<unsigned> &touchersOf(Value value, const FusionGroup &like) {
    Type domain = like.domain().getType();
    return touchers[{value, step::rowsOf(domain), step::columnsOf(domain),
                     (like.backward ? 2 : 0) + (like.isGuarded() ? 1 : 0)}];
  }

  /// The group that shares most with `alone` and that it can join.
  std::optional<unsigned> findHost(const FusionGroup &alone, ArrayRef<Value> touched,
                                   const Needs &needs) {
    std::map<unsigned, int64_t> shared;
    for (Value value : touched) {
      SetVector<unsigned> &candidates = touchersOf(value, alone);
      candidates.remove_if([&](unsigned index) { return groups[index].isFull; });
      for (const unsigned index : candidates)
        if (!needs.finished.contains(index))
          shared[index] += alone.bytesOf(value);
    }
    // Newest first, so that each search can end at a group that the last one ruled out.
    SetVector<unsigned> earlier = needs.all;
    std::optional<unsigned> best;
    for (const auto &[index, bytes] : llvm::reverse(shared))
      if (leadsTo(index, earlier))
        earlier.insert(index);
      else if (!hasTileFor(groups[index], alone.roots.front()))
        groups[index].hasWrongTile = true;
      else if (weightOf(groups[index]) + weightOf(alone) > maxRoots)
        groups[index].isFull = true;
      else if (!best || bytes >= shared.at(*best))
        best = index;
    return best;
  }

  /// Whether `start` must run before one of `goals`. Going forwards keeps the search short, because
  /// a group that shares a value with a new root is mostly recent.
  bool leadsTo(unsigned start, const SetVector<unsigned> &goals) const {
    SetVector<unsigned> reached;
    reached.insert(start);
    for (size_t next = 0; next < reached.size(); ++next)
      for (const unsigned follower : followers[reached[next]]) {
        if (goals.contains(follower))
          return true;
        reached.insert(follower);
      }
    return false;
  }

  bool fuse;
  TargetTraits target;
  /// The maps and row reductions that no later group computes again.
  DenseMap<Value, Reuse> stored;
  std::vector<FusionGroup> groups;
  /// For each group, those that read what it writes.
  std::vector<SetVector<unsigned>> followers;
  /// The group that writes each value, or the barrier after those that write its pieces.
  DenseMap<Value, unsigned> writers;
  DenseMap<std::tuple<Value, Attribute, Attribute, int>, SetVector<unsigned>> touchers;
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
