#include "runtime/shard/Weights.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Transport.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

namespace f8c::runtime {
namespace {

using format::Role;

void addForm(Weight &weight, const format::PlanT &plan, const format::StepT &step) {
  const format::OriginT &origin = *step.work.AsGemm()->rhs_origin;
  auto form = std::ranges::find(weight.forms, step.reads[1], &Form::matrix);
  if (form == weight.forms.end()) {
    const bool isCast = isFloat8(typeOf(*plan.buffers[step.reads[1]]));
    form = weight.forms.insert(
        form, {step.reads[1], isCast ? std::optional(step.reads[3]) : std::nullopt,
               gemmShapeOf(plan, step, Dims(plan.dims)).rhsScales, origin.transposed, origin.cast,
               origin.block_rows, origin.block_columns});
  }
  (step.phase == format::Phase::Forward ? form->isReadInForward : form->isReadInBackward) = true;
}

/// Under square blocks, both layouts of a cast have the same bytes.
void findTwin(Form &form, const std::vector<Form> &forms) {
  if (!form.transposed || form.blockRows != form.blockColumns)
    return;
  for (std::size_t index = 0; index < forms.size(); ++index)
    if (forms[index].inverse && !forms[index].transposed && forms[index].cast == form.cast)
      form.twin = index;
}

void findCuts(Form &form, const Weight &weight) {
  const std::int64_t block = std::max<std::int64_t>(form.blockRows, 1);
  std::int64_t deepest = 0;
  for (std::int64_t first = 0; first < weight.rows; first += weight.shardRows) {
    deepest = std::max(deepest, first % block);
    if (first % block != 0 && (form.cutBlocks.empty() || form.cutBlocks.back() != first / block))
      form.cutBlocks.push_back(first / block);
  }
  form.castRows = deepest + weight.shardRows;
  // The row below a shard takes the amaxes of the rest of its block.
  if (!form.cutBlocks.empty())
    form.castRows = roundUp(form.castRows, block);
}

/// Finds the parts that make the forms. Returns false unless they read nothing but the parameter
/// and histories, and no other part reads the parameter or what lies between it and the forms.
bool findParts(Weight &weight, const Flow &flow) {
  BufferSet isForm(flow.bufferCount());
  for (const Form &form : weight.forms)
    isForm[form.matrix] = isForm[form.inverse.value_or(form.matrix)] = true;
  BufferSet isOwn = isForm;
  isOwn[weight.parameter] = true;
  for (const Flow::Write &write : std::views::reverse(flow.writes))
    for (const BufferId source : write.sources)
      if (isOwn[write.buffer] && flow.roleOf(source) == Role::Temporary)
        isOwn[source] = true;

  for (std::uint32_t index = 0; index < flow.parts.size(); ++index) {
    const Flow::Part &part = flow.parts[index];
    const format::StepT &step = flow.stepOf(part);
    const auto writes =
                   std::span(step.writes).subspan(part.firstWrite, part.endWrite - part.firstWrite),
               reads = std::span(step.reads).subspan(part.firstRead, part.endRead - part.firstRead);
    auto areOwnOrState = [&](std::span<const BufferId> ids) {
      return std::ranges::all_of(ids, [&](BufferId id) {
        const Role role = flow.roleOf(id);
        return isOwn[id] || role == Role::History || role == Role::Record || role == Role::UsedAmax;
      });
    };
    if (std::ranges::none_of(writes, [&](BufferId id) -> bool { return isOwn[id]; })) {
      if (std::ranges::any_of(reads, [&](BufferId id) { return isOwn[id] && !isForm[id]; }))
        return false;
      continue;
    }
    if (!step.work.AsLaunch() || !areOwnOrState(writes) || !areOwnOrState(reads))
      return false;
    weight.parts.push_back(index);
    for (const BufferId id : writes)
      if (const format::BufferT &buffer = *flow.plan.buffers[id];
          buffer.zeroed && buffer.rows->factor == 1)
        weight.amaxes.push_back(id);
  }
  return true;
}

/// What one rank sends to each other one in a step, as forms and as it is.
std::pair<std::size_t, std::size_t> bytesOfStep(const Weight &weight, const format::PlanT &plan,
                                                int size, bool kept) {
  std::array<std::set<std::size_t>, 2> ofPasses;
  std::size_t amaxes = 0;
  for (std::size_t index = 0; const Form &form : weight.forms) {
    const std::size_t sent = form.twin.value_or(index);
    ++index;
    if (form.isReadInForward)
      ofPasses.front().insert(sent);
    if (form.isReadInBackward)
      (kept ? ofPasses.front() : ofPasses.back()).insert(sent);
    amaxes += form.cutBlocks.size() * weight.blocksAcross(form) * sizeof(float);
  }
  for (const BufferId id : weight.amaxes)
    amaxes += byteSize(*plan.buffers[id], {});
  // An all-reduce is a reduce-scatter and an all-gather.
  std::size_t asForms = 2 * amaxes / size, wide = 0;
  for (const std::set<std::size_t> &sent : ofPasses) {
    wide += sent.empty() ? 0 : weight.wideBytes();
    for (const std::size_t index : sent)
      asForms +=
          weight.matrixBytes(plan, weight.forms[index]) + weight.scaleBytes(weight.forms[index]);
  }
  return {asForms, wide};
}

void chooseForms(Weight &weight, const Flow &flow, int size, bool kept) {
  for (Form &form : weight.forms) {
    findTwin(form, weight.forms);
    if (!form.twin)
      findCuts(form, weight);
  }
  std::string reason = "the model also reads it as it is";
  if (!weight.forms.empty() && findParts(weight, flow)) {
    const auto [asForms, wide] = bytesOfStep(weight, flow.plan, size, kept);
    if (asForms < wide)
      return;
    reason = fmt::format("its casts and their scales would take {} bytes a step, against {}",
                         asForms * size, wide * size);
  }
  weight.forms.clear();
  weight.parts.clear();
  weight.amaxes.clear();
  weight.whyWide = std::move(reason);
}

/// Whether a float8 GEMM reads something that depends on this parameter and on no argument.
bool endsInFloat8(const Flow &flow, BufferId parameter) {
  BufferSet depends(flow.bufferCount());
  depends[parameter] = true;
  for (const Flow::Write &write : flow.writes) {
    if (std::ranges::none_of(write.sources, [&](BufferId id) -> bool { return depends[id]; }))
      continue;
    if (flow.stepOf(flow.parts[write.part]).work.AsGemm()) {
      for (const BufferId operand : {write.sources[0], write.sources[1]})
        if (depends[operand] && isFloat8(typeOf(*flow.plan.buffers[operand])))
          return true;
    } else if (flow.shared[write.buffer]) {
      depends[write.buffer] = true;
    }
  }
  return false;
}

} // namespace

std::size_t Weight::matrixBytes(const format::PlanT &plan, const Form &form) const {
  const format::BufferT &buffer = *plan.buffers[form.matrix];
  return byteSize(typeOf(buffer),
                  {shardRows, form.transposed ? columns : roundUp(columns, buffer.padding)});
}

std::size_t Weight::scaleBytes(const Form &form) const {
  if (form.hasCommonScales())
    return 0;
  return form.transposed ? form.grid.bytesFor(columns, form.castRows)
                         : form.grid.bytesFor(form.castRows, columns);
}

ParameterGrid Weight::gridOf(const Form &form, std::int64_t height) const {
  return {.scales = form.transposed ? ScaleIndexer::of(form.grid, columns, height)
                                    : ScaleIndexer::of(form.grid, height, columns),
          .transposed = form.transposed};
}

std::int64_t Weight::blocksAcross(const Form &form) const {
  return form.blockColumns == 0 ? 1 : ceilDiv(columns, form.blockColumns);
}

std::vector<Weight> findWeights(const Flow &flow, int rank, int size, bool kept) {
  const format::PlanT &plan = flow.plan;
  std::vector<Weight> weights;
  for (const BufferId id : buffersWithRole(plan, Role::Parameter)) {
    const Shape whole = shapeOf(*plan.buffers[id], {});
    const std::int64_t rows = whole.rank() == 0 ? 1 : whole[0];
    const Shard own = shardOf(whole, rank, size);
    Weight &weight =
        weights.emplace_back(Weight{id, typeOf(*plan.buffers[id]), rows, whole.elements() / rows,
                                    ceilDiv(rows, size), own.first, own.shape[0]});
    for (const auto &step : plan.steps)
      if (const format::GemmT *gemm = step->work.AsGemm();
          gemm && gemm->rhs_origin && gemm->rhs_origin->parameter == id)
        addForm(weight, plan, *step);
    const bool hadForms = !weight.forms.empty();
    chooseForms(weight, flow, size, kept);
    if (!hadForms)
      weight.whyWide = "what is cast is not the parameter itself as a linear layer's weight";
    if (!weight.forms.empty() || !endsInFloat8(flow, id))
      weight.whyWide.clear();
  }
  return weights;
}

} // namespace f8c::runtime
