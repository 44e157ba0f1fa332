#include "compiler/fusion/Describe.h"

using namespace mlir;

namespace f8c::compiler {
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

StringRef reasonFor(const FusionRoot &root) {
  if (root.stage == Stage::Redo)
    return "it exits at once unless a guessed scale was wrong";
  if (isa<step::AmaxOp>(root.op))
    return onlyChecksGuesses(root.op) ? "its amax checks the guessed scale, and joins the history"
                                      : "a scale needs the amax of the whole tensor";
  if (auto amaxes = dyn_cast<step::AmaxesOp>(root.op))
    return amaxes.getOfColumns() ? "a column's scale needs all rows"
                                 : "a row's scale needs all of its tiles";
  for (Operation *user : root.op->getResult(0).getUsers()) {
    if (isa<step::GemmOp>(user))
      return "a GEMM reads what it writes";
    if (isa<func::ReturnOp, step::YieldOp>(user))
      return isa<step::YieldOp>(user) ? "it writes a gradient" : "it writes a result";
    if (step::isView(user))
      return "a split or a broadcast rearranges what it writes";
  }
  return TypeSwitch<Operation *, StringRef>(root.op)
      .Case([](step::ColumnSumOp) { return "a column sum needs all rows"; })
      .Case([](step::RowReduceOp) { return "later kernels reuse what it found for each row"; })
      .Case([](step::ConcatOp) { return "a later kernel needs the gradient of a split whole"; })
      .Case<step::CastOp, step::BlockCastOp>([](auto) { return "float8 is read only from memory"; })
      .Default([&](Operation *) { return root.reason; });
}

} // namespace

std::string nameOf(const FusionGroup &group) {
  SetVector<StringRef> actions, words, minor;
  for (const FusionRoot &root : group.roots)
    if (!isa<step::MapOp, step::RowReduceOp>(root.op))
      actions.insert(root.stage == Stage::Redo ? "recast" : root.op->getName().stripDialect());
  for (Operation *op : group.backwardSlice().ops)
    if (auto map = dyn_cast<step::MapOp>(op); map && !map.getTransient()) {
      if (words.size() + actions.size() < maxWordsInName)
        words.insert(map.getName());
    } else {
      minor.insert(map ? map.getName() : op->getName().stripDialect());
    }
  words.set_union(actions);
  return words.empty() ? minor.back().str() : llvm::join(words, "_");
}

Location locationOf(const FusionGroup &group) {
  SmallVector<Location> locations =
      llvm::map_to_vector(group.backwardSlice().ops, [](Operation *op) { return op->getLoc(); });
  for (const FusionRoot &root : group.roots)
    locations.push_back(root.op->getLoc());
  return FusedLoc::get(locations.front().getContext(), locations);
}

SmallVector<StringRef> whyItEnds(const FusionGroup &group) {
  if (group.call())
    return {};
  SetVector<StringRef> reasons;
  for (const FusionRoot &root : group.roots)
    reasons.insert(reasonFor(root));
  if (group.isFull)
    reasons.insert("it has no registers for more");
  if (group.hasWrongTile)
    reasons.insert("no tile holds both whole rows and blocks of 128 rows");
  return llvm::to_vector(reasons);
}

} // namespace f8c::compiler
