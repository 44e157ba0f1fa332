#include "compiler/passes/Describe.h"

using namespace mlir;

namespace f8c {
namespace {

constexpr size_t maxWordsInName = 6;

/// Whether only casts that had a guess wait for an amax.
bool onlyChecksGuesses(Operation *amax) {
  return llvm::all_of(amax->getUsers(), [](Operation *user) {
    return !isa<step::ScaleOp>(user) || user->getNumOperands() > 1;
  });
}

StringRef reasonFor(const Task &task) {
  if (task.stage == Stage::Redo)
    return "it exits at once unless a guessed scale was wrong";
  if (isa<step::AmaxOp>(task.op))
    return onlyChecksGuesses(task.op) ? "the history takes its amax"
                                      : "a scale needs the amax of the whole tensor";
  for (Operation *user : task.op->getResult(0).getUsers()) {
    if (isa<step::GemmOp>(user))
      return "a GEMM reads what it writes";
    if (isa<func::ReturnOp, step::YieldOp>(user))
      return isa<step::YieldOp>(user) ? "it writes a gradient" : "it writes a result";
    if (step::isView(user))
      return "a split or a broadcast rearranges what it writes";
  }
  return TypeSwitch<Operation *, StringRef>(task.op)
      .Case([](step::ColumnSumOp) { return "a column sum needs all rows"; })
      .Case([](step::RowSumOp) { return "later kernels reuse its row sums"; })
      .Case([](step::ConcatOp) { return "a later kernel needs the gradient of a split whole"; })
      .Case([](step::CastOp) { return "float8 is read only from memory"; })
      .Default([&](Operation *) { return task.reason; });
}

} // namespace

std::string nameOf(const Group &group) {
  SetVector<StringRef> actions, words, minor;
  for (const Task &task : group.tasks)
    if (!isa<step::MapOp, step::RowSumOp>(task.op))
      actions.insert(task.stage == Stage::Redo ? "recast" : task.op->getName().stripDialect());
  for (Operation *op : group.cone().ops)
    if (auto map = dyn_cast<step::MapOp>(op); map && !map.getTransient()) {
      if (words.size() + actions.size() < maxWordsInName)
        words.insert(map.getName());
    } else {
      minor.insert(map ? map.getName() : op->getName().stripDialect());
    }
  words.set_union(actions);
  return words.empty() ? minor.back().str() : llvm::join(words, "_");
}

Location locationOf(const Group &group) {
  SmallVector<Location> locations =
      llvm::map_to_vector(group.cone().ops, [](Operation *op) { return op->getLoc(); });
  for (const Task &task : group.tasks)
    locations.push_back(task.op->getLoc());
  return FusedLoc::get(locations.front().getContext(), locations);
}

SmallVector<StringRef> whyItEnds(const Group &group) {
  if (group.gemm())
    return {};
  SetVector<StringRef> reasons;
  for (const Task &task : group.tasks)
    reasons.insert(reasonFor(task));
  if (group.isFull)
    reasons.insert("it has no registers for more");
  return llvm::to_vector(reasons);
}

} // namespace f8c
