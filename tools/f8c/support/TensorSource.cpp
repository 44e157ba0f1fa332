#include "tools/f8c/support/TensorSource.h"

#include "lib/numerics/Formats.h"
#include "lib/plan/StoredInputs.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "runtime/report/DryRun.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace f8c::cli {
namespace {

/// Converts the values to `dtype`. Float8 is rounded towards zero.
std::vector<std::byte> encode(DType dtype, const std::vector<float> &values) {
  std::vector<std::byte> bytes(values.size() * sizeOf(dtype));
  if (!isFloat8(dtype)) {
    narrow(dtype, values.data(), bytes.data(), values.size());
    return bytes;
  }
  // In both float8 formats, the codes below this count are finite and in increasing order.
  constexpr std::size_t count = 0x7c;
  std::array<std::uint8_t, count> codes;
  std::array<float, count> magnitudes;
  std::iota(codes.begin(), codes.end(), 0);
  widen(dtype, codes.data(), magnitudes.data(), count);
  std::ranges::transform(values, bytes.begin(), [&](float value) {
    const auto code =
        std::ranges::upper_bound(magnitudes, std::abs(value)) - magnitudes.begin() - 1;
    return static_cast<std::byte>(value < 0 ? code | 0x80 : code);
  });
  return bytes;
}

/// Returns `each` choices for every token, which are distinct if there are enough experts.
std::vector<std::int64_t> randomChoices(std::int64_t tokens, std::int64_t each,
                                        std::int64_t experts) {
  std::mt19937 engine(experts);
  std::vector<std::int64_t> choices, all(experts);
  std::iota(all.begin(), all.end(), 0);
  for (std::int64_t index = 0; index < tokens * each; ++index) {
    const std::int64_t taken = index % each % experts;
    std::swap(all[taken], all[std::uniform_int_distribution(taken, experts - 1)(engine)]);
    choices.push_back(all[taken]);
  }
  return choices;
}

std::vector<std::int64_t> randomEnds(std::int64_t rows, std::int64_t experts) {
  std::vector<std::int64_t> ends(experts);
  for (const std::int64_t choice : randomChoices(rows, 1, experts))
    ++ends[choice];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return ends;
}

} // namespace

RandomSource::RandomSource(const Module &module, std::int64_t tokens) : tokens(tokens) {
  const Plan &plan = artifactOf(module).targets.front().plan;
  const Dims dims = plan.dimsForTokens(tokens);
  for (const Port &port : plan.arguments)
    argumentShapes[plan.buffers[port.value].name] = plan.buffers[port.value].shapeAt(dims);
  for (const TensorInfo &info : module.parameters())
    if (const std::size_t rank = info.shape.rank(); rank >= 2)
      spreads[info.name] = 1 / std::sqrt(static_cast<float>(info.shape[rank - 1]));
  for (const Step &step : plan.steps)
    if (const auto *check = step.asBuiltin<builtin::CheckEnds>()) {
      integers[plan.buffers[check->from].name] =
          std::bind_front(randomEnds, check->rows.at(dims), plan.buffers[check->to].columns.factor);
    } else if (const auto *route = step.asBuiltin<builtin::Route>()) {
      const Buffer &choices = plan.buffers[route->choices];
      integers[choices.name] =
          std::bind_front(randomChoices, choices.rows.at(dims), choices.columns.factor,
                          plan.buffers[route->ends].columns.factor);
    }
  // Labels range over the columns of the logits, which the loop's first GEMM makes. `try_emplace`
  // ignores its later GEMMs.
  for (const Step &step : plan.steps)
    if (const auto *gemm = step.as<Gemm>(); gemm && step.loop)
      for (const BufferId id : plan.loops[*step.loop].chunks)
        if (const Buffer &labels = plan.buffers[plan.wholeOf(id)]; isInteger(labels.type))
          integers.try_emplace(labels.name,
                               std::bind_front(randomChoices, labels.rows.at(dims), 1,
                                               plan.buffers[gemm->result].columns.factor));
  for (const StoredInput &input : findStoredInputs(plan)) {
    const std::string &codes = plan.buffers[input.codes].name;
    const float spread = spreads.contains(codes) ? spreads[codes] : 1;
    scales[plan.buffers[input.scales].name] = std::exp2(std::round(std::log2(spread)));
  }
}

Tensor RandomSource::get(const Device &device, const std::string &name, DType dtype,
                         const Shape &shape) {
  const std::pair key(name, dtype);
  if (made.contains(key))
    return made.at(key);
  const Shape &sized = argumentShapes.contains(name) ? argumentShapes[name] : shape;
  if (isInteger(dtype)) {
    // An argument that nothing reads gets zeros.
    const std::vector<std::int64_t> wide =
        integers.contains(name) ? integers[name]() : std::vector<std::int64_t>(sized.elements());
    const std::vector<std::int32_t> narrowed(wide.begin(), wide.end());
    const Tensor &tensor = made.try_emplace(key, device, dtype, sized).first->second;
    backendOf(device).upload(tensor.view().data,
                             dtype == DType::I64 ? static_cast<const void *>(wide.data())
                                                 : narrowed.data(),
                             byteSize(dtype, sized), nullptr);
    return tensor;
  }
  if (scales.contains(name)) {
    const Tensor &tensor = made.try_emplace(key, device, dtype, sized).first->second;
    tensor.write(std::vector(sized.elements(), scales[name]));
    return tensor;
  }
  // A float8 weight has its spread from its scale.
  const float spread = spreads.contains(name) && !isFloat8(dtype) ? spreads[name] : 1;
  return made.emplace(key, randomTensor(device, name, dtype, sized, spread)).first->second;
}

double RandomSource::bytesFor(const Module &module, const MemoryOptions &memory) const {
  const Plan &plan = artifactOf(module).targets.front().plan;
  const Dims dims = plan.dimsForTokens(tokens);
  auto bytes = static_cast<double>(
      runtime::DryRun(plan, dims, memory.checkpoint).choose(memory.budget).bytes);
  for (const Buffer &buffer : plan.buffers) {
    const Role role = buffer.role;
    const bool isInput =
        role == Role::Argument || role == Role::Parameter || role == Role::ResultGradient;
    const std::string name = buffer.name + (role == Role::ResultGradient ? ".grad" : "");
    if (role != Role::Temporary && !(isInput && made.contains({name, buffer.type})))
      bytes += static_cast<double>(buffer.bytesAt(dims));
  }
  return bytes;
}

Tensor randomTensor(const Device &device, const std::string &name, DType dtype, const Shape &shape,
                    float spread) {
  // The period is prime, so that no two rows are alike.
  constexpr std::int64_t period = 1'000'003;
  Tensor tensor(device, dtype, shape);
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> values(std::min(shape.elements(), period));
  std::ranges::generate(values, [&] { return normal(engine); });

  const std::vector<std::byte> bytes = encode(dtype, values);
  const std::size_t total = byteSize(dtype, shape);
  for (std::size_t first = 0; first < total; first += bytes.size())
    backendOf(device).upload(static_cast<std::byte *>(tensor.view().data) + first, bytes.data(),
                             std::min(bytes.size(), total - first), nullptr);
  return tensor;
}

} // namespace f8c::cli
