#include "tools/f8c/bench/Autotune.h"

#include "lib/io/Artifact.h"
#include "lib/support/Cache.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "tools/f8c/bench/RandomGemm.h"
#include "tools/f8c/bench/Results.h"
#include "tools/f8c/support/TrainingStep.h"

#include <nlohmann/json.hpp>

#include <deque>
#include <future>

namespace f8c::cli {
namespace {

/// Returns the index of the fastest. The default, at index 0, wins unless another beats it by more
/// than noise.
std::size_t chooseAmong(const std::vector<Spread> &times) {
  constexpr double worthwhile = 0.97;
  const auto best = std::ranges::min_element(times, {}, &Spread::median);
  return best->median < times.front().median * worthwhile && best->high < times.front().median
             ? best - times.begin()
             : 0;
}

/// Returns the device's part of a tuning cache key: all of its facts but the free memory.
std::string identityOf(const Device &device) {
  std::string identity = backendOf(device).name();
  for (const auto &[topic, text] : backendOf(device).facts())
    identity += topic == "memory" ? "" : "\n" + text;
  return identity;
}

std::string describe(const GemmShape &shape) {
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} {} {}", shape.m, shape.n, shape.k, nameOf(shape.lhs),
                  nameOf(shape.rhs), nameOf(shape.result), shape.transposedLhs, shape.transposedRhs,
                  shape.bias, shape.fastAccum);
  for (const ScaleLayout &grid : {shape.lhsScales, shape.rhsScales})
    text += fmt::format(" {} {} {}", grid.rows, grid.depth, grid.tiled);
  return text;
}

// Only one workload is in memory at a time, so each tiling prepares its workload again in every
// round.
std::map<std::string, std::size_t>
timeTilings(const Device &device, const std::vector<Module> &modules,
            const std::function<Workload(const Module &)> &prepare) {
  constexpr int rounds = 3, runs = 3;
  std::map<std::string, std::vector<std::vector<double>>> samples;
  for (const Kernel &kernel : artifactOf(modules.front()).targets.front().plan.kernels)
    samples[kernel.symbol].resize(modules.size());
  runtime::Trace trace(backendOf(device));
  std::vector<std::function<void()>> turns;
  turns.reserve(modules.size());
  for (std::size_t tiling = 0; tiling < modules.size(); ++tiling)
    turns.emplace_back([&, tiling] {
      const Workload workload = prepare(modules[tiling]);
      workload();
      for (int run = 0; run < runs; ++run) {
        for (auto &[symbol, ofTilings] : samples)
          ofTilings[tiling].push_back(0);
        for (const runtime::Trace::Span &span : trace.record(workload))
          if (const auto own = samples.find(std::string(Kernel::prefix) + span.name);
              own != samples.end())
            own->second[tiling].back() += span.seconds;
      }
    });
  std::optional<Progress> progress("tuning tiles");
  alternate(turns, rounds);
  progress.reset();

  std::map<std::string, std::size_t> winners;
  for (const auto &[symbol, ofTilings] : samples) {
    std::vector<Spread> times;
    std::ranges::transform(ofTilings, std::back_inserter(times), Spread::of);
    winners[symbol] = chooseAmong(times);
    std::string line;
    for (std::size_t tiling = 0; tiling < times.size(); ++tiling)
      line += fmt::format(" {:.1f}{}", times[tiling].median * 1e6,
                          tiling == winners[symbol] ? "*" : "");
    // The workload need not launch every kernel of its module.
    if (times.front().median > 0)
      fmt::print(stderr, "{}, microseconds by tiling:{}\n", symbol, line);
  }
  return winners;
}

GemmAlgorithm timeAlgorithms(const Device &device, const GemmShape &shape,
                             const std::vector<GemmAlgorithm> &others) {
  const Progress progress(fmt::format("tuning a GEMM of {}x{}x{}", shape.m, shape.k, shape.n));
  const RandomGemm gemm(device, shape);
  const std::vector<std::byte> expected = gemm.readResult();
  std::vector<GemmAlgorithm> algorithms = {{}};
  std::ranges::copy_if(others, std::back_inserter(algorithms), [&](const GemmAlgorithm &other) {
    gemm.run(other);
    return gemm.readResult() == expected;
  });
  std::deque<Timer> timers;
  std::vector<Timer *> turns;
  turns.reserve(algorithms.size());
  for (const GemmAlgorithm &algorithm : algorithms)
    turns.push_back(&timers.emplace_back(device, [&] { gemm.run(algorithm); }));
  alternate(turns, std::nullopt);
  std::vector<Spread> times;
  std::ranges::transform(timers, std::back_inserter(times), &Timer::seconds);
  return algorithms[chooseAmong(times)];
}

} // namespace

Module tuneTiles(const Device &device, const ModelText &model, const CompileOptions &options,
                 const std::string &size, const std::function<Workload(const Module &)> &prepare) {
  auto compileWith = [&](const compiler::Tilings &tilings) {
    return compiler::compileTiled(model, {device.target()}, options, tilings);
  };
  std::vector<Module> modules = {compileWith(nullptr)};
  const nlohmann::json winners = nlohmann::json::parse(
      compileOnce({"tilings", modules.front().toBytes(), size, identityOf(device)}, [&] {
        std::optional<Progress> progress("compiling each tiling");
        std::vector<std::future<Module>> others;
        for (int tiling = 1; tiling < compiler::countTilings(device.target()); ++tiling)
          others.push_back(std::async(std::launch::async, compileWith,
                                      [tiling](const std::string &) { return tiling; }));
        for (std::future<Module> &other : others)
          modules.push_back(other.get());
        progress.reset();
        return nlohmann::json(timeTilings(device, modules, prepare)).dump();
      }));
  return compileWith([&](const std::string &symbol) { return winners.value(symbol, 0); });
}

GemmAlgorithm tuneGemm(const Device &device, const GemmShape &shape) {
  const std::vector<GemmAlgorithm> others = backendOf(device).otherAlgorithms(shape);
  if (others.empty())
    return {};
  const nlohmann::json winner =
      nlohmann::json::parse(compileOnce({"algorithm", describe(shape), identityOf(device)}, [&] {
        const auto [library, index] = timeAlgorithms(device, shape, others);
        return nlohmann::json{library, index}.dump();
      }));
  return {winner.at(0), winner.at(1)};
}

Module compileStep(const Device &device, const ModelText &model, const CompileOptions &options,
                   std::int64_t tokens, const MemoryOptions &memory, bool autotune) {
  Module plain = compile(model, {device.target()}, options);
  if (!autotune)
    return plain;
  RandomSource source(plain, tokens);
  if (!hasRoom(device, source.bytesFor(plain, memory), "tuning"))
    return plain;
  const std::string size = fmt::format("{} {} {}", tokens, static_cast<int>(memory.checkpoint),
                                       memory.budget.value_or(SIZE_MAX));
  const Module tiled = tuneTiles(device, model, options, size, [&](const Module &module) {
    auto context = std::make_shared<Context>(device);
    return [context, step = std::make_shared<TrainingStep>(*context, module, source, memory)] {
      step->run();
    };
  });

  Artifact artifact = artifactOf(tiled);
  Plan &plan = artifact.targets.front().plan;
  const Dims dims = plan.dimsForTokens(tokens);
  for (Step &step : plan.steps) {
    auto *gemm = std::get_if<Gemm>(&step.work);
    // A group's size changes with every routing, so no tuned size would be met again.
    if (!gemm || gemm->groups)
      continue;
    const GemmShape shape = plan.shapeOf(*gemm, dims);
    if (const GemmAlgorithm winner = shape.isEmpty() ? GemmAlgorithm() : tuneGemm(device, shape);
        winner.index != 0)
      gemm->tuned = {shape.m, shape.n, shape.k, winner};
  }
  return Module::fromBytes(encodeArtifact(artifact));
}

} // namespace f8c::cli
