#include "runtime/Inspector.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"

#include <fmt/format.h>

#include <cmath>

namespace f8c::runtime {
namespace {

using format::Role;

std::vector<float> widenAll(DType type, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeOf(type));
  widen(type, bytes.data(), values.data(), values.size());
  return values;
}

/// Unlike `std::max`, it keeps a NaN.
float larger(float a, float b) { return std::isnan(b) || b > a ? b : a; }

/// A dynamic scale is rounded, and so may take the amax just past the largest value.
double clipsAbove(DType type) { return formatOf(type).largest * (1 + 0x1p-22); }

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

void Inspector::startCall(Findings &into, const Call &of, Stream on) {
  findings = &into;
  call = &of;
  stream = on;
  checked.assign(plan.buffers.size(), false);
}

Inspector::Bytes Inspector::download(BufferId id, const void *address) const {
  Bytes bytes(byteSize(*plan.buffers[id], call->extents.dims));
  backend.download(bytes.data(), address, bytes.size(), stream);
  return bytes;
}

std::vector<float> Inspector::read(BufferId id, const void *address) const {
  return widenAll(typeOf(*plan.buffers[id]), download(id, address));
}

void Inspector::checkFinite(BufferId id, const void *address) {
  const format::BufferT &buffer = *plan.buffers[id];
  if (!checked[id] && !findings->hasNan() && !buffer.name.empty() && buffer.role != Role::History)
    findings->checkFinite(read(id, address),
                          fmt::format("{}, in layer '{}'", describe(buffer), layer));
  checked[id] = true;
}

// A tensor is whole when it is first read, and that comes before all that is made of it.
void Inspector::look(const format::StepT &step, std::span<void *const> reads) {
  for (std::size_t i = 0; i < reads.size(); ++i)
    if (call->needed[step.reads[i]])
      checkFinite(step.reads[i], reads[i]);
  if (step.work.AsProbe())
    measureCast(step, reads);
  else if (step.work.AsGemm())
    measureGemm(step, reads);
}

void Inspector::lookAtOutputs() {
  const bool isForward = call->kind == Call::Kind::Forward;
  for (const BufferId id : buffersWithRole(plan, isForward ? Role::Result : Role::Gradient))
    if (call->supplied[id])
      checkFinite(id, call->addresses[id]);
  inputs.clear();
  const std::vector<bool> isKept = buffersReadIn(plan, format::Phase::Backward);
  std::erase_if(origins, [&](const auto &entry) { return !isKept[entry.first]; });
}

void Inspector::measureCast(const format::StepT &step, std::span<void *const> reads) {
  const format::ProbeT &probe = *step.work.AsProbe();
  const format::BufferT &input = *plan.buffers[step.reads[0]],
                        &result = *plan.buffers[step.reads[1]];
  const std::int64_t rows = evaluate(*input.rows, call->extents.dims),
                     columns = evaluate(*input.columns, call->extents.dims);
  if (rows == 0)
    return;
  std::shared_ptr<const Bytes> &bytes = inputs[step.reads[0]];
  if (!bytes)
    bytes = std::make_shared<const Bytes>(download(step.reads[0], reads[0]));
  origins[step.reads[1]] = {bytes, typeOf(input), probe.transposed};

  const std::vector<float> values = widenAll(typeOf(input), *bytes);
  const std::vector<float> cast = read(step.reads[1], reads[1]),
                           scales = read(step.reads[2], reads[2]);
  findings->checkFinite(cast, fmt::format("the cast '{}', in layer '{}'", probe.name, layer));

  auto &[report, powers, anyScale] = findings->cast(layer + "/" + probe.name);
  report.dtype = typeOf(result);
  report.elements += rows * columns;
  anyScale = scales.front();
  const std::int64_t high = probe.block_rows == 0 ? rows : probe.block_rows;
  const std::int64_t wide = probe.block_columns == 0 ? columns : probe.block_columns;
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

std::vector<float> Inspector::multiply(const GemmShape &shape, std::span<void *const> reads) const {
  Bytes bytes(byteSize(shape.result, {shape.m, shape.n}));
  const Memory result = backend.allocate(bytes.size()),
               workspace = backend.allocate(backend.prepare(shape));
  backend.gemm(shape, operandsOf(shape, result.get(), reads, workspace.get()), stream);
  backend.download(bytes.data(), result.get(), bytes.size(), stream);
  return widenAll(shape.result, bytes);
}

// The step's own result may have a bias or earlier gradients in it, so its GEMM runs again.
void Inspector::measureGemm(const format::StepT &step, std::span<void *const> reads) {
  GemmShape shape = gemmShapeOf(plan, step, call->extents.dims);
  if (shape.isEmpty())
    return;
  shape.bias = false;
  GemmShape exact{shape.m,
                  shape.n,
                  shape.k,
                  DType::F32,
                  DType::F32,
                  DType::F32,
                  shape.transposedLhs,
                  shape.transposedRhs};
  auto upload = [&](std::size_t side, bool &isTransposed) {
    const auto origin = origins.find(step.reads[side]);
    const bool isCast = origin != origins.end();
    isTransposed = isCast ? origin->second.transposed : isTransposed;
    const std::vector<float> values = isCast ? widenAll(origin->second.type, *origin->second.bytes)
                                             : read(step.reads[side], reads[side]);
    Memory memory = backend.allocate(values.size() * sizeof(float));
    backend.upload(memory.get(), values.data(), values.size() * sizeof(float), stream);
    return memory;
  };
  const Memory lhs = upload(0, exact.transposedLhs), rhs = upload(1, exact.transposedRhs);
  const std::vector<float> want = multiply(exact, std::array{lhs.get(), rhs.get()}),
                           got = multiply(shape, reads);
  Findings::Powers &powers = findings->gemm(layer + "/" + step.work.AsGemm()->name);
  for (std::size_t i = 0; i < want.size(); ++i)
    powers.add(want[i], got[i]);
}

} // namespace f8c::runtime
