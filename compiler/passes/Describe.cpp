#include "compiler/passes/Describe.h"

using namespace mlir;

namespace f8c {
namespace {

constexpr size_t maxWordsInName = 6;

/// Whether only casts that had a guess wait for an amax.
bool onlyChecksGuesses(Operation *amax) {
  return llvm::all_of(amax->getUsers(), [](Operation *user) {
    return !isa<step::ScaleOp>(user) || llvm::all_of(user->getUsers(), [](Operation *cast) {
      return llvm::cast<step::CastOp>(cast).getGuess() != nullptr;
    });
  });
}

StringRef reasonFor(const Task &task) {
  if (task.stage == Stage::Redo)
    return "it exits at once unless a guessed scale was wrong";
  if (isa<step::AmaxOp>(task.op))
    return onlyChecksGuesses(task.op) ? "its amax checks the guessed scale, and joins the history"
                                      : "a scale needs the amax of the whole tensor";
  if (auto amaxes = dyn_cast<step::AmaxesOp>(task.op))
    return amaxes.getOfColumns() ? "a column's scale needs all rows"
                                 : "a row's scale needs all of its tiles";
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
      .Case([](step::RowReduceOp) { return "later kernels reuse what it found for each row"; })
      .Case([](step::ConcatOp) { return "a later kernel needs the gradient of a split whole"; })
      .Case<step::CastOp, step::BlockCastOp>([](auto) { return "float8 is read only from memory"; })
      .Default([&](Operation *) { return task.reason; });
}

} // namespace

std::string nameOf(const TaskGroup &group) {
  SetVector<StringRef> actions, words, minor;
  for (const Task &task : group.tasks)
    if (!isa<step::MapOp, step::RowReduceOp>(task.op))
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

Location locationOf(const TaskGroup &group) {
  SmallVector<Location> locations =
      llvm::map_to_vector(group.cone().ops, [](Operation *op) { return op->getLoc(); });
  for (const Task &task : group.tasks)
    locations.push_back(task.op->getLoc());
  return FusedLoc::get(locations.front().getContext(), locations);
}

std::vector<SourceOp> sourceOpsAt(Location loc) {
  SetVector<Location> named;
  loc->walk([&](Location part) {
    if (!isa<NameLoc>(part))
      return WalkResult::advance();
    named.insert(part);
    return WalkResult::skip();
  });
  std::vector<SourceOp> ops;
  for (Location op : named) {
    auto place = op->findInstanceOf<FileLineColLoc>();
    ops.push_back({cast<NameLoc>(op).getName().str(), place ? place.getLine() : 0});
  }
  return ops;
}

SmallVector<StringRef> whyItEnds(const TaskGroup &group) {
  if (group.call())
    return {};
  SetVector<StringRef> reasons;
  for (const Task &task : group.tasks)
    reasons.insert(reasonFor(task));
  if (group.isFull)
    reasons.insert("it has no registers for more");
  if (group.hasWrongTile)
    reasons.insert("no tile holds both whole rows and blocks of 128 rows");
  return llvm::to_vector(reasons);
}

} // namespace f8c
