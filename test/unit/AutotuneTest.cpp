/// Timers and tuning, on a device whose clock the tests set.

#include "tools/f8c/bench/Autotune.h"
#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "test/support/Model.h"
#include "test/support/OwnCache.h"
#include "tools/f8c/bench/RandomGemm.h"
#include "tools/f8c/bench/Timer.h"

namespace f8c::test {
namespace {

class Tuning : public OwnCache {
protected:
  Tuning() { counts->time = 0; }

  void pass(double seconds) const { counts->time = counts->time.value_or(0) + seconds; }

  /// Algorithm `i` takes `seconds[i]`. The one called `wrong` doubles its result.
  void offer(const std::vector<double> &seconds, unsigned wrong = ~0U) {
    counts->algorithms = seconds.size();
    counts->onGemm = [=, this](const GemmShape &gemm, const runtime::GemmOperands &operands,
                               Stream stream) {
      pass(seconds.at(gemm.algorithm.index));
      const float inverse = gemm.algorithm.index == wrong ? 2 : 1;
      backendOf(device).upload(const_cast<float *>(operands.lhsInverse), &inverse, 4, stream);
    };
  }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const GemmShape shape = {16, 32, 48, DType::F8E4M3FN, DType::F8E4M3FN, DType::BF16};
};

TEST_F(Tuning, TimersWarmUpTakeTurnsAndGiveQuartiles) {
  std::string order;
  const Values times = {1000, 1, 1, 1, 1, 2, 3, 4, 5};
  cli::Timer rising(device, [&] { pass(times.at(std::ranges::count(order, 'a'))), order += 'a'; });
  cli::Timer steady(device, [&] { order += 'b', pass(10); });
  cli::alternate(std::vector{&rising, &steady}, 5);
  EXPECT_EQ(order, "aaaabb"
                   "abbaabbaab");
  EXPECT_EQ(rising.seconds().toString(0), "3 (2 to 4)");
  EXPECT_EQ(rising.over(steady).toString(1), "0.3 (0.2 to 0.4)");
}

TEST_F(Tuning, TakesTheFastestAlgorithmWithTheSameBitsAndRemembersIt) {
  offer({5, 4, 3, 6, 1}, /*wrong=*/4);
  EXPECT_EQ(cli::tuneGemm(device, shape).index, 2);
  counts->gemms = 0;
  EXPECT_EQ(cli::tuneGemm(device, shape).index, 2);
  EXPECT_EQ(counts->gemms, 0);

  GemmShape other = shape;
  other.fastAccum = true;
  offer({5, 2, 3});
  EXPECT_EQ(cli::tuneGemm(device, other).index, 1);
}

// A device draws less power on zeros, and so runs faster.
TEST_F(Tuning, TimesGemmsOnRandomOperands) {
  const auto watched = std::make_shared<Counts>();
  std::vector<std::size_t> distinctBytes;
  watched->onGemm = [&](const GemmShape &, const runtime::GemmOperands &operands, Stream stream) {
    for (const void *operand : {operands.lhs, operands.rhs}) {
      std::array<char, 1024> bytes{};
      backendOf(testDevice()).download(bytes.data(), operand, bytes.size(), stream);
      distinctBytes.push_back(std::set(bytes.begin(), bytes.end()).size());
    }
  };
  for (const DType type : {DType::BF16, DType::F8E4M3FN})
    const cli::RandomGemm gemm(watchedDevice(watched), {32, 32, 32, type, type, DType::BF16});
  EXPECT_THAT(distinctBytes, testing::AllOf(testing::SizeIs(4), testing::Each(testing::Gt(50))));
}

TEST_F(Tuning, KeepsTheFirstAlgorithmUnlessAnotherIsClearlyFaster) {
  offer({5, 4.9});
  EXPECT_EQ(cli::tuneGemm(device, shape).index, 0);
}

TEST_F(Tuning, AnArtifactUsesItsWinnersAtTheirSizeOnly) {
  offer({5, 4, 3});
  const ModelText text = {linearText(32, 48)};
  cli::compileStep(device, text, {}, 16, {}, /*autotune=*/true).save(folder / "tuned.f8c");
  auto algorithmsOf = [&](const Module &module, std::int64_t rows) {
    std::set<unsigned> used;
    counts->onGemm = [&](const GemmShape &gemm, auto &&...) { used.insert(gemm.algorithm.index); };
    Model(module, device).step(linearInputs(rows, 32, 48));
    return used;
  };
  const Module tuned = Module::load(folder / "tuned.f8c");
  EXPECT_THAT(algorithmsOf(tuned, 16), testing::ElementsAre(2));
  EXPECT_THAT(algorithmsOf(tuned, 64), testing::ElementsAre(0));
  EXPECT_THAT(algorithmsOf(cli::compileStep(device, text, {}, 16, {}, /*autotune=*/false), 16),
              testing::ElementsAre(0));
}

TEST_F(Tuning, GivesEachKernelItsOwnTiling) {
  const ModelText text = {linearText(1100, 1200)};
  auto codeOf = [&](const compiler::Tilings &tilings) {
    return compiler::compileTiled(text, {device.target()}, {}, tilings).toBytes();
  };
  const std::string second = codeOf([](const std::string &) { return 1; });
  // The second tiling halves the time of casts, and doubles that of other kernels.
  auto gains = [](const std::string &symbol) { return symbol.find("cast") != std::string::npos; };
  int workloads = 0;
  auto prepare = [&](const Module &module) -> cli::Workload {
    ++workloads;
    return [&, module, isSecond = module.toBytes() == second] {
      for (const auto &kernel : artifactOf(module).targets.front().plan.kernels)
        if (runtime::Trace *trace = backendOf(device).trace) {
          trace->begin({kernel.name(), "forward"}, nullptr);
          pass(!isSecond ? 2 : (gains(kernel.symbol) ? 1 : 4));
        }
    };
  };
  auto tune = [&] { return cli::tuneTiles(device, text, {}, "", prepare).toBytes(); };

  const std::string best = codeOf(gains);
  ASSERT_TRUE(best != second && best != codeOf(nullptr));
  EXPECT_TRUE(tune() == best);
  workloads = 0;
  EXPECT_TRUE(tune() == best);
  EXPECT_EQ(workloads, 0);
}

} // namespace
} // namespace f8c::test
