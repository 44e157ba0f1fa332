/// Times float8 GEMMs beside bf16 ones.

#include "compiler/driver/Baseline.h"
#include "compiler/driver/Explain.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/bench/RandomGemm.h"
#include "tools/f8c/bench/Results.h"

#include <fmt/format.h>

namespace f8c::cli {
namespace {

struct NamedSize {
  std::string name;
  std::int64_t m, k, n;
};

std::vector<NamedSize> sizesOf(const BenchGemmCommand &command) {
  if (command.shapes == "custom")
    return {{"custom", command.m, command.k, command.n}};
  // The weights of Llama 2 70B, under 8-way tensor parallelism.
  if (constexpr std::int64_t tokens = 16384; command.shapes == "llama")
    return {{"attn.wqkv", tokens, 8192, 1280},
            {"attn.w0", tokens, 1024, 8192},
            {"ffn.w13", tokens, 8192, 7168},
            {"ffn.w2", tokens, 3584, 8192}};
  constexpr std::int64_t least = 1 << 5, most = 1 << 16;
  std::vector<NamedSize> sizes;
  for (std::int64_t m = least; m <= most; m *= 2)
    for (std::int64_t k = least; k <= most; k *= 2)
      for (std::int64_t n = least; n <= most; n *= 2)
        if (command.shapes == "sweep" || (m == k && k == n))
          sizes.push_back({std::to_string(sizes.size()), m, k, n});
  return sizes;
}

/// One row of the table.
struct Contest {
  std::string name;
  /// The GEMM in bf16, and in float8.
  std::array<GemmShape, 2> shapes;
};

Contest scalarContest(const NamedSize &size, bool fastAccum) {
  const auto &[name, m, k, n] = size;
  GemmShape float8 = {m, n, k, DType::F8E4M3FN, DType::F8E4M3FN, DType::BF16};
  float8.fastAccum = fastAccum;
  return {name, {{{m, n, k, DType::BF16, DType::BF16, DType::BF16}, float8}}};
}

/// The GEMMs of a linear layer's training step, in the order of its plan.
constexpr std::array gemmNames = {"output", "grad_input", "grad_weight"};

Contest recipeContest(const NamedSize &size, std::size_t gemm, const std::string &recipe,
                      const std::string &target) {
  const ModelText linear{fmt::format(R"(
    func.func @linear(%x: tensor<?x{0}xbf16>) -> tensor<?x{1}xbf16> {{
      %w = f8.param "w" : tensor<{1}x{0}xbf16>
      %y = f8.linear %x, %w : (tensor<?x{0}xbf16>, tensor<{1}x{0}xbf16>) -> tensor<?x{1}xbf16>
      return %y : tensor<?x{1}xbf16>
    }})",
                                     size.k, size.n)};
  const CompileOptions options = {.recipe = recipe};
  auto shapeIn = [&](const ModelText &model) {
    const compiler::Explanation explained = compiler::explain(model, target, options, size.m);
    std::vector<GemmShape> shapes;
    for (const Step &step : explained.plan.steps)
      if (const auto *each = step.as<Gemm>())
        shapes.push_back(explained.plan.shapeOf(*each, explained.dims));
    return shapes.at(gemm);
  };
  return {fmt::format("{}.{}", size.name, gemmNames.at(gemm)),
          {shapeIn(compiler::bf16Baseline(linear, options)), shapeIn(linear)}};
}

/// Returns the times of bf16 and of float8, and the speedup.
std::array<Spread, 3> compare(const Device &device, std::array<GemmShape, 2> shapes,
                              const BenchOptions &options) {
  const RandomGemm wide(device, shapes[0]), float8(device, shapes[1]);
  Timer wideTimer(device, [&] { wide.run(); }), float8Timer(device, [&] { float8.run(); });
  alternate(std::vector{&wideTimer, &float8Timer}, options.samples);
  return {wideTimer.seconds(), float8Timer.seconds(), wideTimer.over(float8Timer)};
}

} // namespace

void BenchGemmCommand::run(const Device &device) const {
  constexpr std::string_view layout =
      "{:10}  {:{}}  {:>6}  {:>6}  {:>6}  {:>30}  {:>30}  {:>7}  {}";
  const int nameWidth = recipe.empty() ? 9 : 21;
  Results results(bench, {fmt::format("GEMMs of {} beside bf16 on {}",
                                      recipe.empty() ? "e4m3" : recipe, backendOf(device).name()),
                          fmt::format(layout, "fast_accum", "name", nameWidth, "M", "K", "N",
                                      "bf16 (ms)", "float8 (ms)", "TFLOPS", "speedup"),
                          "fast_accum,name,M,K,N,ref_time_s,fp8_time_s,fp8_speedup",
                          "speedup of float8 on bf16"});
  const std::vector<NamedSize> sizes = sizesOf(*this);
  const std::size_t rowsPerSize = recipe.empty() ? 2 : gemmNames.size(),
                    count = std::min(rowsPerSize * sizes.size(), limit.value_or(SIZE_MAX));
  for (std::size_t row = 0; row < count; ++row) {
    auto [name, both] =
        recipe.empty()
            ? scalarContest(sizes[row % sizes.size()], /*fastAccum=*/row < sizes.size())
            : recipeContest(sizes[row / rowsPerSize], row % rowsPerSize, recipe, device.target());
    const std::int64_t m = both[1].m, k = both[1].k, n = both[1].n;
    const bool fastAccum = both[1].fastAccum;
    const std::string label = fmt::format("{}x{}x{}{}", m, k, n, fastAccum ? ", fast_accum" : "");
    if (!hasRoom(device,
                 RandomGemm::bytesFor(device, both[0]) + RandomGemm::bytesFor(device, both[1]),
                 label))
      continue;
    for (GemmShape &shape : both)
      shape.algorithm = bench.autotune ? tuneGemm(device, shape) : GemmAlgorithm();
    std::optional<Progress> progress(std::in_place, row, count, label);
    const auto [wide, float8, speedup] = compare(device, both, bench);
    progress.reset();

    const char *flag = fastAccum ? "True" : "False";
    const double teraflops = 2e-12 * static_cast<double>(m * n) * static_cast<double>(k);
    results.add(fmt::format(layout, flag, name, nameWidth, m, k, n, wide.times(1e3).toString(3),
                            float8.times(1e3).toString(3),
                            fmt::format("{:.2f}", teraflops / float8.median), speedup.toString(2)),
                fmt::format("{},{},{},{},{},{:.6g},{:.6g},{:.6g}", flag, name, m, k, n, wide.median,
                            float8.median, wide.median / float8.median),
                {label, speedup});
  }
  results.finish();
}

} // namespace f8c::cli
