/// A memory budget and a numerics report over the calls of functions.

#include "test/support/Caller.h"

namespace f8c::test {
namespace {

constexpr std::int64_t tokens = 256;

constexpr const char *mlp = R"(
  !x = tensor<?x32xbf16>
  !h = tensor<?x160xbf16>
  func.func @mlp(%x: !x {f8.name = "x"}) -> (!x {f8.name = "y"}) {
    %up = f8.param "up" : tensor<160x32xbf16>
    %down = f8.param "down" : tensor<32x160xbf16>
    %h = f8.linear %x, %up : (!x, tensor<160x32xbf16>) -> !h
    %a = f8.silu %h : !h
    %y = f8.linear %a, %down : (!h, tensor<32x160xbf16>) -> !x
    return %y : !x
  })";

Arrays mlpInputs() {
  return {{"x", randomArray({tokens, 32}, 1)},
          {"up", randomArray({160, 32}, 2)},
          {"down", randomArray({32, 160}, 3)},
          {"y.grad", randomArray({tokens, 32}, 4)}};
}

TEST(FitBudget, EachSmallerBudgetIsMetWithTheSameBits) {
  Caller caller(compileForDevice(mlp));
  const Arrays inputs = mlpInputs(), want = caller.run(inputs, tokens, nullptr);
  const std::vector<ExpectedCalls> calls = {{caller.function, tokens, 3},
                                            {caller.function, tokens, 2}};
  const BudgetFit most = fitBudget(calls, SIZE_MAX), least = fitBudget(calls, 0);
  EXPECT_EQ(most.functions[0].tapeSize().bytesPerToken, caller.function.tapeSize().bytesPerToken);
  EXPECT_LT(least.keptBytes[0], most.keptBytes[0] / 3);
  EXPECT_TRUE(fitBudget(calls, 1).functions == least.functions);
  for (const double share : {0.0, 0.5, 0.99}) {
    const std::size_t budget =
        least.bytes +
        static_cast<std::size_t>(share * static_cast<double>(most.bytes - least.bytes));
    const BudgetFit fit = fitBudget(calls, budget);
    EXPECT_LE(fit.bytes, budget);
    const std::size_t scratch =
        std::max(fit.functions[0].scratchBytes(tokens), fit.functions[1].scratchBytes(tokens));
    EXPECT_GT(scratch, 0);
    EXPECT_EQ(fit.bytes, (3 * fit.keptBytes[0]) + (2 * fit.keptBytes[1]) + scratch);
    caller.function = fit.functions[1];
    EXPECT_TRUE(sameBits(caller.run(inputs, tokens, nullptr), want));
  }
  EXPECT_THAT([&] { fitBudget({{caller.function, -1}}, 0); }, failsWith("at least 0 tokens"));
  EXPECT_THAT([&] { caller.function.scratchBytes(-1); }, failsWith("at least 0 tokens"));
  EXPECT_EQ(fitBudget({}, 0).bytes, 0);
}

TEST(ReportRecorder, FindsWhatAContextDoes) {
  const Module module = compileForDevice(mlp, {.report = true});
  Model model(module);
  model.context.startReport();
  const Arrays want = model.step(mlpInputs());
  const Report expected = model.context.finishReport();

  const ReportRecorder recorder;
  Caller observed(module, FunctionSettings{.forReports = true}), fast(module);
  observed.observer = fast.observer = recorder.observe(testDevice(), "layer");
  EXPECT_TRUE(sameBits(observed.run(mlpInputs(), tokens, nullptr), want));
  EXPECT_EQ(recorder.report().gemms.size(), 6);
  EXPECT_EQ(recorder.report().toString(), expected.toString());
  EXPECT_THAT([&] { fast.run(mlpInputs(), tokens, nullptr); }, failsWith("'forReports'"));
}

} // namespace
} // namespace f8c::test
