/// `f8.dequantize`: a linear layer whose weight or input is float8 already.

#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "test/support/Checkpointing.h"
#include "test/support/GemmBound.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr DType e5m2 = DType::F8E5M2;
constexpr BlockCast anyTensor{0, 0, false}, anyRow{1, 0, false}, anyColumn{0, 1, false},
    anySquare{128, 128, false};
constexpr BlockCast tensor{0, 0}, row{1, 0}, vector{1, 128}, square{128, 128}, mx{1, 32};

struct Recipe {
  const char *text;
  BlockCast x, w, dy;
};
constexpr Recipe tensorwise{"tensorwise", anyTensor, anyTensor, {0, 0, false, e5m2}},
    rowwise{"rowwise", row, row, row}, blockwise{"blockwise", vector, square, vector},
    mxfp8{"mxfp8", mx, mx, mx};

/// The GEMM in which the stored scales go into the other operand.
enum class Folds : std::uint8_t { Never, Forward, Backward };

struct Case {
  const char *name;
  Recipe recipe;
  /// "w" or "x", and how it was cast.
  const char *stored;
  BlockCast blocks;
  Folds folds = Folds::Never;
  bool transposed = false;
  /// Whether the layer's other tensor takes no gradient.
  bool freezesOther = false;
};

std::ostream &operator<<(std::ostream &out, const Case &each) { return out << each.name; }

std::int64_t countBlocks(std::int64_t size, std::int64_t block) {
  return block == 0 ? 1 : size == Shape::dynamic ? size : ceilDiv(size, block);
}

/// `y = x w^T`. Unless `isWide`, the stored tensor is float8 and has the scales "scale".
ModelText modelOf(const Case &test, std::int64_t k, std::int64_t n, bool isWide = false) {
  ModelBuilder model("stored");
  auto declare = [&](const std::string &name, const Shape &shape) {
    auto add = [&](const std::string &called, DType type, const Shape &sizes, bool frozen) {
      if (name == "x")
        return model.argument(called, type, sizes, {.frozen = frozen});
      return model.parameter(called, type, test.transposed ? Shape{sizes[1], sizes[0]} : sizes,
                             {.frozen = frozen});
    };
    if (name != test.stored)
      return add(name, DType::BF16, shape, test.freezesOther);
    const ModelValue codes = add(name, isWide ? DType::BF16 : test.blocks.type, shape, name == "w");
    if (isWide)
      return codes;
    const Shape grid = {countBlocks(shape[0], test.blocks.rows),
                        countBlocks(shape[1], test.blocks.columns)};
    return model.dequantize(codes, add("scale", DType::F32, grid, /*frozen=*/true),
                            {.powerOfTwo = test.blocks.powerOfTwo});
  };
  const ModelValue x = declare("x", {Shape::dynamic, k}), w = declare("w", {n, k});
  model.result("y",
               model.linear(x, w, {.recipe = test.recipe.text, .transposed = test.transposed}));
  return model.text();
}

Arrays wideInputs(std::int64_t m, std::int64_t k, std::int64_t n) {
  return {{"x", unevenArray({m, k}, 1)},
          {"w", unevenArray({n, k}, 2)},
          {"y.grad", unevenArray({m, n}, 3)}};
}

Arrays withCodes(Arrays in, const Case &test) {
  BlockCastResult cast = castReference(in[test.stored], test.blocks);
  for (float &scale : cast.scales.values)
    scale = 1 / scale;
  in[test.stored] = cast.cast;
  in["scale"] = cast.scales;
  return in;
}

/// Checks `got` against `lhs rhs^T`, where `transposed` says which are stored with k as their rows.
void expectProduct(const Array &got, SeenOperand lhs, SeenOperand rhs, std::int64_t k,
                   std::array<bool, 2> transposed, const GemmBoundOptions &options) {
  lhs.hasBlocks = rhs.hasBlocks = lhs.hasBlocks || rhs.hasBlocks;
  const GemmBound bound({lhs, {.k = k, .isTransposed = transposed[0]}},
                        {rhs, {.k = k, .isTransposed = transposed[1]}}, options);
  const std::int64_t n = got.shape[1];
  for (std::int64_t at = 0; at < got.shape.elements(); ++at)
    ASSERT_TRUE(bound.admits(got.values[at], at / n, at % n))
        << "element " << at << " of " << toString(got.shape) << " is " << got.values[at]
        << ", outside " << testing::PrintToString(bound.range(at / n, at % n));
}

void expectStoredStep(Model &model, const Case &test, std::int64_t m, std::int64_t k,
                      std::int64_t n) {
  SCOPED_TRACE(fmt::format("M = {}, K = {}, N = {}", m, k, n));
  const Arrays wide = wideInputs(m, k, n);
  Arrays out = model.step(withCodes(wide, test));
  const BlockCastResult stored = castReference(wide.at(test.stored), test.blocks);

  struct Side {
    std::string name;
    BlockCast blocks;
    bool contractsRows;
  };
  auto seen = [&](const Side &side, const Side &other, bool folds) {
    if (side.name == test.stored) {
      SeenOperand operand =
          folds ? throughFloat8(test.blocks.type, stored.cast.values, 1) : stored.seen;
      operand.hasBlocks = false;
      return operand;
    }
    Array value = wide.at(side.name);
    for (std::int64_t at = 0; folds && other.name == test.stored && at < std::ssize(value.values);
         ++at) {
      const std::int64_t along = side.contractsRows ? at / value.shape[1] : at % value.shape[1];
      value.values[at] *= 1 / stored.seen.scales[other.contractsRows ? along * k : along];
    }
    return castReference(value, side.contractsRows ? side.blocks.transposed() : side.blocks).seen;
  };
  // A GPU may round to bf16 to apply a block's scale that is no power of two.
  const bool rounds = testsAGpu() && test.recipe.x.columns != 0 && !test.blocks.powerOfTwo;
  auto expect = [&](const std::string &name, const Side &lhs, const Side &rhs, std::int64_t depth) {
    SCOPED_TRACE(name);
    const bool folds = test.folds == (name == "y" ? Folds::Forward : Folds::Backward);
    expectProduct(out.at(name), seen(lhs, rhs, folds), seen(rhs, lhs, folds), depth,
                  {lhs.contractsRows, rhs.contractsRows},
                  {.target = testDevice().target(),
                   .result = DType::BF16,
                   .fastAccum = name == "y",
                   .rounding = rounds ? 0x1p-8 : 0});
  };
  const auto &[text, x, w, dy] = test.recipe;
  const bool storesInput = test.stored == std::string("x");
  expect("y", {"x", x, false}, {"w", w, false}, k);
  if (storesInput || !test.freezesOther)
    expect("x.grad", {"y.grad", dy, false}, {"w", w, true}, n);
  if (storesInput && !test.freezesOther)
    expect("w.grad", {"y.grad", dy, true}, {"x", x, true}, m);
}

using enum Folds;
constexpr std::array cases = {Case{"WeightByTensor", tensorwise, "w", anyTensor},
                              Case{"WeightByRows", tensorwise, "w", anyRow, Backward},
                              Case{"WeightByColumns", rowwise, "w", anyColumn, Forward},
                              Case{"WeightInE5M2", rowwise, "w", {0, 0, true, e5m2}},
                              Case{"WeightByRowsUnderBlocks", blockwise, "w", anyRow, Backward},
                              Case{"WeightByBlocks", blockwise, "w", anySquare},
                              Case{"WeightByBlocksUnderMx", mxfp8, "w", square},
                              Case{"WeightInMx", mxfp8, "w", mx, Never, false, true},
                              Case{"TransposedWeightByRows", rowwise, "w", row, Backward, true},
                              Case{"TransposedWeightByBlocks", blockwise, "w", square, Never, true},
                              Case{"InputByTensor", tensorwise, "x", anyTensor},
                              Case{"InputByTensorUnderMx", mxfp8, "x", tensor},
                              Case{"InputByRows", rowwise, "x", row, Backward},
                              Case{"InputByRowsUnderBlocks", blockwise, "x", anyRow, Backward},
                              Case{"InputByColumns", tensorwise, "x", anyColumn, Forward},
                              Case{"InputByBlocks", blockwise, "x", vector, Never, false, true}};

class Stored : public testing::TestWithParam<Case> {};

// A GPU needs the first size padded, and reads codes and scales of the second in place. The first
// call fills the scratch memory with NaN, and so the padding of both.
TEST_P(Stored, MatchesTheReference) {
  const Case &test = GetParam();
  for (const auto &[k, n] : {std::pair{137, 150}, {512, 160}}) {
    Model model(modelOf(test, k, n).text);
    if (test.transposed)
      model.transposed = {"w", "scale"};
    Arrays poison = withCodes(wideInputs(160, k, n), test);
    for (auto &[name, array] : poison)
      std::ranges::fill(array.values, NAN);
    model.step(poison);
    expectStoredStep(model, test, k == 512 ? 32 : 131, k, n);
  }
}

INSTANTIATE_TEST_SUITE_P(Operands, Stored, testing::ValuesIn(cases),
                         testing::PrintToStringParamName());

TEST(StoredOperand, TheRecipesOwnCodesGiveTheBitsOfTheWideTensor) {
  for (const Case &test : {Case{"", tensorwise, "w", anyTensor}, Case{"", blockwise, "w", square},
                           Case{"", tensorwise, "x", anyTensor}}) {
    const Arrays in = wideInputs(70, 137, 150);
    EXPECT_TRUE(sameBits(Model(modelOf(test, 137, 150).text).step(withCodes(in, test)),
                         Model(modelOf(test, 137, 150, /*isWide=*/true).text).step(in)))
        << test.stored << " under " << test.recipe.text;
  }
}

TEST(StoredOperand, NoScheduleChangesABit) {
  for (const Case &test : {Case{"", blockwise, "w", anyRow}, Case{"", rowwise, "x", row}}) {
    const std::string text = modelOf(test, 137, 150).text;
    const Module module = compileForDevice(text);
    const Arrays in = withCodes(wideInputs(70, 137, 150), test), want = Model(module).step(in);
    EXPECT_TRUE(sameBits(Model(text, {.fuse = false}).step(in), want));
    auto stepWith = [&](const ContextOptions &options) {
      Model model(module, Context(watchedDevice(), options));
      model.step(in);
      return model.step(in);
    };
    for (const Checkpoint policy : policies)
      EXPECT_TRUE(sameBits(stepWith({.memory = {.checkpoint = policy}}), want));
    EXPECT_TRUE(sameBits(stepWith({.keepCasts = true}), want));
    const std::size_t least = smallestBudgetOf([&] { stepWith({.memory = {.budget = 1}}); });
    EXPECT_TRUE(sameBits(stepWith({.memory = {.budget = least}}), want));
  }
}

TEST(StoredOperand, AnEmptyBatchGivesZeroGradients) {
  Arrays out = Model(modelOf({"", blockwise, "x", anyRow}, 137, 150).text)
                   .step({{"x", filledArray({0, 137}, 0)},
                          {"scale", filledArray({0, 1}, 0)},
                          {"w", unevenArray({150, 137}, 1)},
                          {"y.grad", filledArray({0, 150}, 0)}});
  EXPECT_EQ(out["w.grad"].values, Values(std::size_t{150} * 137, 0));
}

TEST(StoredOperand, AnInputsGradientHasTheTypeOfItsResult) {
  Model model(R"(
    !q = tensor<?x?x2xf8E4M3FN>
    !x = tensor<?x?x2xf16>
    func.func @f(%q: !q {f8.name = "x"}, %s: tensor<?x?x1xf32> {f8.name = "s"})
        -> (!x {f8.name = "y"}) {
      %w = f8.param "w" {frozen} : tensor<2x2xf32>
      %x = f8.dequantize %q, %s : (!q, tensor<?x?x1xf32>) -> !x
      %y = f8.linear %x, %w {recipe = #f8.recipe<rowwise, gemm_grad_input = <dtype = f32>>}
          : (!x, tensor<2x2xf32>) -> !x
      return %y : !x
    })");
  EXPECT_EQ(model.module.arguments()[0].gradient, DType::F16);
  Arrays out = model.step({{"x", {{2, 1, 2}, {1, 2, 3, 4}}},
                           {"s", {{2, 1, 1}, {3, 0.5}}},
                           {"w", {{2, 2}, {1, 0, 2, 1}}},
                           {"y.grad", {{2, 1, 2}, {1, 1, 2, 4}}}});
  EXPECT_EQ(out["y"].values, Values({3, 12, 1.5, 5}));
  EXPECT_EQ(out["x.grad"].values, Values({3, 1, 10, 4}));
  EXPECT_EQ(out["s.grad"].values, Values({0, 0}));
}

TEST(StoredOperand, MxScalesThatAreNoPowersOfTwoGiveNan) {
  if (!testsAGpu())
    GTEST_SKIP() << "the CPU keeps MX scales as f32";
  const Case test{"", mxfp8, "w", square};
  Arrays in = withCodes(wideInputs(1, 137, 150), test);
  in["scale"].values.back() *= 1.5F;
  const Values y = Model(modelOf(test, 137, 150).text).infer(in)["y"].values;
  EXPECT_TRUE(std::isfinite(y[127]));
  EXPECT_TRUE(std::isnan(y[128]));
}

TEST(StoredOperand, OnlyTheCacheHoldsCopiesOfAWeight) {
  constexpr std::int64_t side = 512, codeBytes = side * side;
  const Case test{"", blockwise, "w", square};
  const Module module = compileForDevice(modelOf(test, side, side).text);
  const Arrays in = withCodes(wideInputs(4, side, side), test);
  auto bytesOf = [&](const Module &of, runtime::CastPolicy castPolicy, Checkpoint policy) {
    const Plan &plan = artifactOf(of).targets.front().plan;
    runtime::Scheduler scheduler(plan, runtime::gemmRulesOf(plan.target), castPolicy);
    return scheduler.scheduleFor(scheduler.saveSetOf(policy), {Dims{4}})->bytes;
  };
  for (const Checkpoint policy : policies) {
    EXPECT_EQ(bytesOf(module, runtime::CastPolicy::Save, policy).tape, 0);
    const runtime::Footprint kept = bytesOf(module, runtime::CastPolicy::Cache, policy);
    EXPECT_GE(kept.cache, codeBytes);
    EXPECT_LT(kept.cache, codeBytes * 9 / 8);
  }
  // A GPU cannot read a weight of this size in place, and so caches a padded copy too.
  const Module padded = compileForDevice(modelOf(test, side - 1, side).text);
  EXPECT_EQ(bytesOf(padded, runtime::CastPolicy::Save, Checkpoint::None).tape, 0);
  EXPECT_EQ(bytesOf(padded, runtime::CastPolicy::Cache, Checkpoint::None).cache /
                (codeBytes - side),
            testsAGpu() ? 2 : 1);
  const Module wide = compileForDevice(modelOf(test, side, side, /*isWide=*/true).text);
  EXPECT_GE(bytesOf(wide, runtime::CastPolicy::Save, Checkpoint::None).tape, codeBytes);

  // A second forward call adds only its tape.
  Model model(module);
  model.betweenCalls = [&](Layer &layer, Tape &, const std::vector<Tensor> &arguments) {
    const std::size_t before = model.context.memoryUse().bytes;
    const Tensor y(model.tensorDevice, DType::BF16, {4, side});
    const Tape second = layer.forward({arguments.front()}, {y});
    EXPECT_LT(model.context.memoryUse().bytes - before, codeBytes / 64);
  };
  model.step(in);
}

TEST(StoredOperand, AReportCountsItAsExact) {
  for (const Case &test : {Case{"", tensorwise, "w", anyRow}, Case{"", mxfp8, "w", square}}) {
    Model model(modelOf(test, 137, 150).text, {.report = true});
    const Arrays in = withCodes({{"x", randomArray({40, 137}, 1)},
                                 {"w", randomArray({150, 137}, 2)},
                                 {"y.grad", randomArray({40, 150}, 3)}},
                                test);
    const Arrays want = model.step(in);
    model.context.startReport();
    EXPECT_TRUE(sameBits(model.step(in), want));
    const Report report = model.context.finishReport();
    ASSERT_EQ(report.casts.size(), 2);
    ASSERT_EQ(report.gemms.size(), 2);
    // A second operand in e4m3 would take 3 dB from the first GEMM.
    for (std::size_t i = 0; i < 2; ++i)
      EXPECT_NEAR(report.gemms[i].sqnr, report.casts[i].sqnr, 1) << report.gemms[i].name;
  }
}

} // namespace
} // namespace f8c::test
