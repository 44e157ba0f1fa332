#include "runtime/report/NumericsObserver.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace f8c::runtime {
namespace {

std::vector<float> widenAll(DType type, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeOf(type));
  widen(type, bytes.data(), values.data(), values.size());
  return values;
}

/// Unlike `std::max`, it keeps a NaN.
float larger(float a, float b) { return std::isnan(b) || b > a ? b : a; }

/// A dynamic scale is rounded, and so may take the amax just past the largest value.
double clipsAbove(DType type) { return formatOf(type).largest * (1 + 0x1p-22); }

/// Returns the values that a float8 operand of `count` rows stands for, without its padding.
std::vector<float> dequantize(const std::vector<float> &codes, std::int64_t count, std::int64_t k,
                              std::int64_t padding, const ScaleLayout &layout,
                              std::span<const std::byte> scales) {
  const ScaleIndexer indexer = ScaleIndexer::of(layout, count, k);
  const std::vector<float> plain =
      layout.tiled ? std::vector<float>() : widenAll(DType::F32, scales);
  auto scaleAt = [&](std::int64_t index) {
    if (!layout.tiled)
      return plain[index];
    const int exponent = std::to_integer<int>(scales[index]);
    return exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127);
  };
  std::vector<float> values(count * k);
  for (std::int64_t row = 0; row < count; ++row)
    for (std::int64_t along = 0; along < k; ++along)
      values[(row * k) + along] =
          codes[(row * roundUp(k, padding)) + along] * scaleAt(indexer.indexOf(row, along));
  return values;
}

} // namespace

void Findings::Powers::add(double exact, double got) {
  signal += exact * exact;
  noise += (got - exact) * (got - exact);
}

double Findings::Powers::sqnr() const {
  return noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
}

Findings::Cast &Findings::cast(const std::string &name) {
  const auto [entry, isNew] = castPositions.try_emplace(name, casts.size());
  if (isNew)
    casts.push_back({{.name = name, .smallestScale = INFINITY}, {}});
  return casts[entry->second];
}

Findings::Powers &Findings::gemm(const std::string &name) {
  const auto [entry, isNew] = gemmPositions.try_emplace(name, gemms.size());
  if (isNew)
    gemms.emplace_back(name, Powers());
  return gemms[entry->second].second;
}

void Findings::checkFinite(std::span<const float> values, const std::string &name) {
  if (hasNan())
    return;
  if (firstInfinity.empty() && std::ranges::any_of(values, [](float x) { return std::isinf(x); }))
    firstInfinity = name;
  if (std::ranges::any_of(values, [](float x) { return std::isnan(x); }))
    firstNan = name;
}

Report Findings::summarize() const {
  Report report{{}, {}, {}, firstNan, firstInfinity};
  for (const auto &[counted, powers, anyScale] : casts) {
    CastReport &cast = report.casts.emplace_back(counted);
    cast.clippedShare /= static_cast<double>(cast.elements);
    cast.flushedShare /= static_cast<double>(cast.elements);
    cast.sqnr = powers.sqnr();
    if (cast.smallestScale > cast.largestScale)
      cast.smallestScale = cast.largestScale = anyScale;
  }
  for (const auto &[name, powers] : gemms)
    report.gemms.push_back({name, powers.sqnr()});
  return report;
}

void NumericsObserver::startCall(Findings &into, const Invocation &of, Stream on) {
  findings = &into;
  call = &of;
  stream = on;
  checked.assign(of.graph.bufferCount(), false);
}

NumericsObserver::Bytes NumericsObserver::download(const void *from, std::size_t bytes) const {
  Bytes copy(bytes);
  backend.download(copy.data(), from, bytes, stream);
  return copy;
}

NumericsObserver::Bytes NumericsObserver::download(BufferId id) const {
  return download(call->frame.at(id), bufferOf(id).bytesAt(call->frame.dims));
}

std::vector<RowGroup> NumericsObserver::groupsOf(const std::optional<Grouping> &groups,
                                                 std::int64_t rows) const {
  const std::int64_t count = groups ? groups->count : 1;
  std::span<const std::int32_t> ends;
  if (groups && groups->ends)
    ends = StepRunner(backend, stream).endsOf(*groups->ends, call->frame);
  std::vector<RowGroup> found;
  for (std::int64_t index = 0, first = 0; index < count; ++index) {
    const std::int64_t end = ends.empty() ? rows / count * (index + 1) : ends[index];
    if (end > first)
      found.push_back({.index = index, .first = first, .rows = end - first});
    first = end;
  }
  return found;
}

void NumericsObserver::checkFinite(BufferId id) {
  const Buffer &buffer = bufferOf(id);
  // The memory between the matrices of groups is never written.
  if (!checked[id] && !findings->hasNan() && !buffer.name.empty() && buffer.role != Role::History &&
      !buffer.groups && !isInteger(buffer.type)) {
    const std::size_t spare = byteSize(buffer.type, {buffer.spareRows, buffer.columns.factor});
    findings->checkFinite(widenAll(buffer.type, download(call->frame.at(id),
                                                         buffer.bytesAt(call->frame.dims) - spare)),
                          fmt::format("{}, in layer '{}'", buffer.describe(), layer));
  }
  checked[id] = true;
}

// A tensor is checked when it is first read: it is complete by then, and nothing is made of it yet.
void NumericsObserver::beforeStep(const Step &step) {
  for (const StepPart &part : step.parts())
    for (const StepPart::Access &each : part.reads)
      if (const BufferId id = call->graph.plan.wholeOf(each.buffer); call->needed[id])
        checkFinite(id);
  if (const auto *probe = step.as<Probe>())
    measureCast(step.name, *probe);
  else if (const auto *gemm = step.as<Gemm>())
    measureGemm(step.name, *gemm);
}

void NumericsObserver::afterChunk() {
  for (BufferId id = 0; id < checked.size(); ++id)
    if (findLoop(call->graph.plan, bufferOf(id))) {
      checked[id] = false;
      inputs.erase(id);
    }
}

void NumericsObserver::afterPass() {
  for (BufferId id = 0; id < checked.size(); ++id)
    if (call->supplied[id] &&
        bufferOf(id).role == (call->isForward() ? Role::Result : Role::Gradient))
      checkFinite(id);
  inputs.clear();
  const BufferSet isSaved = call->graph.plan.readsIn(Phase::Backward);
  std::erase_if(origins, [&](const auto &entry) { return !isSaved[entry.first]; });
}

void NumericsObserver::measureCast(const std::string &name, const Probe &probe) {
  const Buffer &input = bufferOf(probe.input);
  const std::vector<RowGroup> groups = groupsOf(probe.groups, input.rows.at(call->frame.dims));
  if (groups.empty())
    return;
  std::shared_ptr<const Bytes> &bytes = inputs[probe.input];
  if (!bytes)
    bytes = std::make_shared<const Bytes>(download(probe.input));
  origins[probe.result] = {bytes, input.type, probe.transposed};
  for (const RowGroup &group : groups)
    measureCast(probe.groups ? nameInGroup(name, group.index) : name, probe, group);
}

void NumericsObserver::measureCast(const std::string &name, const Probe &probe,
                                   const RowGroup &group) {
  const Dims &dims = call->frame.dims;
  const Buffer &input = bufferOf(probe.input), &result = bufferOf(probe.result);
  const std::int64_t rows = group.rows, columns = input.columns.at(dims);
  const std::int64_t high = probe.blockRows == 0 ? rows : probe.blockRows;
  const std::int64_t wide = probe.blockColumns == 0 ? columns : probe.blockColumns;
  auto read = [&](BufferId id, const Shape &shape) {
    const Buffer &buffer = bufferOf(id);
    return widenAll(buffer.type,
                    download(call->frame.at<std::byte>(id) + buffer.offsetOf(group, dims),
                             byteSize(buffer.type, shape)));
  };
  const std::vector<float> values = widenAll(input.type,
                                             std::span(*inputs.at(probe.input))
                                                 .subspan(input.offsetOf(group, dims),
                                                          byteSize(input.type, {rows, columns}))),
                           cast = read(probe.result, {roundUp(rows, result.padding),
                                                      roundUp(columns, result.padding)}),
                           scales =
                               read(probe.scales, {ceilDiv(rows, high), ceilDiv(columns, wide)});
  findings->checkFinite(cast, fmt::format("the cast '{}', in layer '{}'", name, layer));

  auto &[report, powers, anyScale] = findings->cast(layer + "/" + name);
  report.dtype = result.type;
  report.elements += rows * columns;
  anyScale = scales.front();
  const std::int64_t stride = roundUp(probe.transposed ? rows : columns, result.padding);
  const double limit = clipsAbove(report.dtype);
  for (std::int64_t row = 0; row < rows; ++row)
    for (std::int64_t column = 0; column < columns; ++column) {
      const float value = values[(row * columns) + column];
      const float code = cast[probe.transposed ? (column * stride) + row : (row * stride) + column];
      const float scale = scales[(row / high * ceilDiv(columns, wide)) + (column / wide)];
      if (value != 0 && !std::isnan(scale)) {
        report.smallestScale = std::min(report.smallestScale, scale);
        report.largestScale = std::max(report.largestScale, scale);
      }
      report.amax = larger(report.amax, std::abs(value));
      report.clippedShare +=
          std::isfinite(value) && std::abs(double{value} * scale) > limit ? 1 : 0;
      report.flushedShare += code == 0 && value != 0 ? 1 : 0;
      powers.add(value, double{code} / scale);
    }
}

std::vector<float> NumericsObserver::multiply(const GemmShape &shape, GemmOperands operands) const {
  Bytes bytes(byteSize(shape.result, {shape.m, shape.n}));
  const DeviceMemory result = backend.allocate(bytes.size()),
                     workspace = backend.allocate(backend.prepare(shape));
  operands.result = result.get();
  operands.bias = nullptr;
  operands.workspace = workspace.get();
  StepRunner(backend, stream).multiply(shape, operands);
  backend.download(bytes.data(), result.get(), bytes.size(), stream);
  return widenAll(shape.result, bytes);
}

void NumericsObserver::measureGemm(const std::string &name, const Gemm &gemm) {
  for (const RowGroup &group :
       groupsOf(gemm.groups, call->graph.plan.groupedRowsOf(gemm, call->frame.dims)))
    measureGemm(gemm.groups ? nameInGroup(name, group.index) : name, gemm, group);
}

// The step's own result may have a bias or earlier gradients in it, so its GEMM runs again.
void NumericsObserver::measureGemm(const std::string &name, const Gemm &gemm,
                                   const RowGroup &group) {
  const Plan &plan = call->graph.plan;
  GemmShape shape = gemm.groups ? plan.shapeOf(gemm, call->frame.dims, group, /*accumulate=*/false)
                                : plan.shapeOf(gemm, call->frame.dims);
  if (shape.isEmpty())
    return;
  shape.m = gemm.groupsDepth ? shape.m : group.rows;
  shape.bias = false;
  const GemmOperands operands = call->frame.operandsOf(gemm, group);
  GemmShape exact{.m = shape.m,
                  .n = shape.n,
                  .k = shape.k,
                  .lhs = DType::F32,
                  .rhs = DType::F32,
                  .result = DType::F32};
  auto upload = [&](const Gemm::Operand &operand, bool isLhs, bool &isTransposed) {
    const Buffer &buffer = bufferOf(operand.matrix);
    const std::int64_t count = isLhs ? shape.m : shape.n, elements = count * shape.k;
    const auto origin = origins.find(operand.matrix);
    const bool isCast = origin != origins.end();
    isTransposed = isCast ? origin->second.transposed : operand.transposed;
    std::vector<float> values;
    if (isCast) {
      const auto &[bytes, type, transposed] = origin->second;
      const std::int64_t before =
          isLhs || gemm.groupsDepth ? elements / group.rows * group.first : elements * group.index;
      values =
          widenAll(type, std::span(*bytes).subspan(before * sizeOf(type), elements * sizeOf(type)));
    } else {
      values = widenAll(buffer.type,
                        download(isLhs ? operands.lhs : operands.rhs,
                                 byteSize(buffer.type, {roundUp(count, buffer.padding),
                                                        roundUp(shape.k, buffer.padding)})));
    }
    // An operand that arrived in float8 is exact.
    if (!isCast && operand.inverseScales)
      values = dequantize(values, count, shape.k, buffer.padding, operand.layout,
                          download(*operand.inverseScales));
    DeviceMemory memory = backend.allocate(values.size() * sizeof(float));
    backend.upload(memory.get(), values.data(), values.size() * sizeof(float), stream);
    return memory;
  };
  const DeviceMemory lhs = upload(gemm.lhs, /*isLhs=*/true, exact.transposedLhs),
                     rhs = upload(gemm.rhs, /*isLhs=*/false, exact.transposedRhs);
  const std::vector<float> want = multiply(exact,
                                           {.result = nullptr, .lhs = lhs.get(), .rhs = rhs.get()}),
                           got = multiply(shape, operands);
  Findings::Powers &powers = findings->gemm(layer + "/" + name);
  for (std::size_t i = 0; i < want.size(); ++i)
    powers.add(want[i], got[i]);
}

} // namespace f8c::runtime
