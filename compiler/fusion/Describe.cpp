#include "compiler/fusion/Describe.h"

using namespace mlir;

namespace f8c::compiler {
namespace {

constexpr size_t maxWordsInName = 6;

StringRef reasonFor(const FusionRoot &root) {
  if (root.stage == Stage::Recast)
    return "it exits at once unless a guessed scale was wrong";
  for (Operation *user : root.op->getResult(0).getUsers()) {
    if (isa<step::GemmOp, step::SpreadScalesOp>(user))
      return "a GEMM reads what it writes";
    if (isa<step::BeginChunksOp, step::EndChunksOp>(user))
      return "what it writes enters or leaves a loop over chunks";
    if (isa<func::ReturnOp, step::YieldOp>(user))
      return isa<step::YieldOp>(user) ? "it writes a gradient" : "it writes a result";
    if (isa<step::GatherOp>(user))
      return "a later kernel gathers the rows that it writes";
    if (step::isView(user))
      return "a split, a reshape or a broadcast rearranges what it writes";
  }
  return root.reason.empty() ? root.fusible().getStoreReason() : root.reason;
}

} // namespace

std::string nameOf(const FusionGroup &group) {
  SetVector<StringRef> actions, words, minor;
  for (const FusionRoot &root : group.roots)
    if (!step::isRecomputable(root.op))
      actions.insert(root.stage == Stage::Recast ? "recast" : root.op->getName().stripDialect());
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
