/// What counts can show of the kernels of a Llama 3 8B block on an H100: that they have enough
/// blocks, that no atomic holds up the next, and that the rows which they sweep twice fit the L2
/// cache. The counts come from the plan, the generated source and the real NVRTC's output.

#include "compiler/driver/Explain.h"
#include "f8c/Error.h"
#include "lib/cuda/Nvrtc.h"
#include "lib/plan/Plan.h"
#include "lib/support/Shape.h"
#include "test/support/Blocks.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <regex>
#include <set>
#include <sstream>

namespace f8c::test {
namespace {

constexpr std::int64_t multiprocessors = 132, l2CacheBytes = 50'000'000;

using Functions = std::map<std::string, std::string>;

/// Splits code at each line that matches `head`, whose first group is a function's name.
Functions splitFunctions(const std::string &code, const std::regex &head) {
  Functions functions;
  std::string *body = nullptr;
  std::istringstream lines(code);
  for (std::string line; std::getline(lines, line);) {
    if (std::smatch found; std::regex_search(line, found, head))
      body = &functions[found[1]];
    if (body)
      *body += line + "\n";
  }
  return functions;
}

Functions entriesOf(const std::string &ptx) {
  return splitFunctions(ptx, std::regex(R"(^\.visible \.entry (\w+))"));
}

struct Atomics {
  int all = 0;
  /// Those whose result is used, and those that follow a load which follows another atomic, with no
  /// barrier between. Each costs its thread a round trip to the L2 cache.
  int inSeries = 0;
};

Atomics countAtomics(const std::string &entry) {
  Atomics atomics;
  bool followsAtomic = false, followsLoad = false;
  std::istringstream lines(entry);
  for (std::string line; std::getline(lines, line);) {
    auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    if (has("atom.global") || has("red.global")) {
      // An instruction's sources follow its first comma.
      std::smatch result;
      const bool isUsed = std::regex_search(line, result, std::regex(R"(atom\S+\s+(%\w+),)")) &&
                          (entry.find(", " + result.str(1) + ",") != std::string::npos ||
                           entry.find(", " + result.str(1) + ";") != std::string::npos);
      ++atomics.all;
      atomics.inSeries += isUsed || followsLoad ? 1 : 0;
      followsAtomic = true;
      followsLoad = false;
    } else if (has("ld.global") && !has("ld.global.nc")) {
      followsLoad = followsAtomic;
    } else if (has("bar.sync")) {
      followsAtomic = followsLoad = false;
    }
  }
  return atomics;
}

/// The bytes of bf16 that an average block of a function loads for its row totals, and again after.
std::int64_t sweptByBlock(const std::string &function) {
  const std::size_t end = function.rfind("finishTotals");
  if (end == std::string::npos)
    return 0;
  const std::string sweeps = function.substr(0, end);
  const std::regex load(R"(tile\.load(?:Patch)?\((\w+)(?:, r)?\))");
  const std::set<std::string> inputs(
      std::sregex_token_iterator(sweeps.begin(), sweeps.end(), load, 1), {});
  EXPECT_FALSE(inputs.empty()) << function;

  std::smatch tile;
  if (!std::regex_search(sweeps, tile,
                         std::regex(R"(Tile<(\d+), Span::\w+, (\d+)(?:, Cluster<(\d)>)?>)")))
    throw Error("no tile in " + function);
  // Each of 256 threads has 4 rows.
  const std::int64_t rows = 1024 / std::stoll(tile[2]);
  const std::int64_t columns = std::stoll(tile[1]) / (tile[3].matched ? std::stoll(tile[3]) : 1);
  return rows * columns * 2 * std::ssize(inputs);
}

/// How many blocks of 256 threads a multiprocessor has the registers for, by the assembler's
/// report.
std::int64_t residentBlocks(const std::string &ptx, const std::string &symbol) {
  const std::size_t used = ptx.find("Used ", ptx.rfind("properties for " + symbol + "\n"));
  const std::int64_t registers = std::stoll(ptx.substr(used).substr(5, 4));
  return std::min<std::int64_t>(65536 / (256 * roundUp(registers, 8)), 8);
}

class LlamaKernels : public testing::TestWithParam<std::string> {
protected:
  /// The fewest blocks that each kernel is launched with.
  std::map<std::string, std::int64_t> blocksAt(std::int64_t tokens) const {
    const compiler::Explanation step = compiler::explain(model, "sm_90", options, tokens);
    std::map<std::string, std::int64_t> fewest;
    for (const auto &each : step.plan.steps)
      if (const auto *launch = each.as<Dispatch>()) {
        std::int64_t blocks = 0;
        for (const auto &part : launch->parts)
          blocks += countTiles(part, launch->rowsOf(part, step.dims));
        std::int64_t &least =
            fewest.try_emplace(step.plan.kernels[launch->kernel].symbol, blocks).first->second;
        least = std::min(least, blocks);
      }
    return fewest;
  }

  std::string source() const { return compiler::emit(model, "sm_90", options, "cuda"); }
  std::string ptx() const { return compiler::emit(model, "sm_90", options, "ptx"); }

private:
  const ModelText model = {blockText(Block::Llama, 4096, 14336)};
  const CompileOptions options = {.recipe = GetParam()};
};

TEST_P(LlamaKernels, HaveABlockForEachMultiprocessor) {
  const auto launches = blocksAt(2048);
  EXPECT_GE(launches.size(), 6);
  for (const auto &[symbol, blocks] : launches) {
    EXPECT_GE(blocks, multiprocessors) << symbol;
    RecordProperty(symbol, std::to_string(blocks));
  }
}

TEST_P(LlamaKernels, HaveNoAtomicsInSeries) {
  int all = 0;
  for (const auto &[symbol, entry] : entriesOf(ptx())) {
    const Atomics atomics = countAtomics(entry);
    EXPECT_EQ(atomics.inSeries, 0) << symbol;
    all += atomics.all;
  }
  const std::set<std::string> withoutAmaxes = {"blockwise", "mxfp8", "none"};
  EXPECT_EQ(all == 0, withoutAmaxes.contains(GetParam()));
}

TEST_P(LlamaKernels, SweepNoMoreThanTheL2CacheHolds) {
  const std::string code = ptx();
  const Functions functions = splitFunctions(source(), std::regex(R"(void ((?:f8c|part)_\w+)\($)"));
  int sweeping = 0;
  for (const auto &[symbol, blocks] : blocksAt(1 << 16)) {
    // A bundle counts as the worst of its parts.
    std::int64_t bytes = 0;
    for (const auto &[name, function] : functions)
      if (functions.at(symbol).find(" " + name + "(") != std::string::npos)
        bytes = std::max(bytes, sweptByBlock(function));
    if (bytes == 0)
      continue;
    bytes *= std::min(blocks, multiprocessors * residentBlocks(code, symbol));
    EXPECT_LE(bytes, l2CacheBytes) << symbol;
    RecordProperty(symbol, std::to_string(bytes));
    ++sweeping;
  }
  EXPECT_GE(sweeping, 2) << "the norm and its gradient";
}

INSTANTIATE_TEST_SUITE_P(Presets, LlamaKernels,
                         testing::Values("tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp",
                                         "blockwise", "mxfp8", "none"),
                         [](const auto &info) { return info.param; });

TEST(AtomicsInSeries, AreToldFromThoseThatNothingWaitsFor) {
  const Functions entries = entriesOf(cuda::compileToPtx({R"(
    #define KERNEL(name, step) extern "C" __global__ void name(unsigned *p, unsigned v) { \
      _Pragma("unroll") for (int i = 0; i < 4; ++i, p += 256) step; }
    KERNEL(blind, atomicMax(p + threadIdx.x, v))
    KERNEL(looking, if (v > p[threadIdx.x]) atomicMax(p + threadIdx.x, v))
    KERNEL(chained, v = atomicMax(p + threadIdx.x, v)))"},
                                                         "sm_90"));
  EXPECT_EQ(countAtomics(entries.at("blind")).all, 4);
  EXPECT_EQ(countAtomics(entries.at("blind")).inSeries, 0);
  EXPECT_EQ(countAtomics(entries.at("looking")).inSeries, 3);
  EXPECT_EQ(countAtomics(entries.at("chained")).inSeries, 3);
}

} // namespace
} // namespace f8c::test
