#include "test/support/Model.h"

#include "f8c/ModelBuilder.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr std::int64_t width = 24;

struct Head {
  std::string text() const {
    ModelBuilder model("head");
    const ModelValue x =
        model.argument("x", type, {Shape::dynamic, width}, {.frozen = freezesInput});
    const ModelValue labels = model.argument("labels", labelType, {Shape::dynamic});
    const ModelValue w = model.parameter(
        "w", type, options.transposed ? Shape{width, vocabulary} : Shape{vocabulary, width},
        {.frozen = freezesWeight, .f32Gradient = true});
    model.result("loss", model.linearCrossEntropy(x, w, labels, options));
    return model.text().text;
  }

  /// Every fifth token is ignored.
  Arrays inputs(std::int64_t tokens, unsigned seed = 0) const {
    Array labels{{tokens}, {}};
    for (std::int64_t token = 0; token < tokens; ++token)
      labels.values.push_back(static_cast<float>(
          token % 5 == 3 ? options.ignoreIndex : (vocabulary - 1 + (token * 37)) % vocabulary));
    return {{"x", randomArray({tokens, width}, 2 * seed, 1, type)},
            {"w", randomArray({vocabulary, width}, (2 * seed) + 1, 0.5F, type)},
            {"labels", labels},
            {"loss.grad", filledArray({}, 3)}};
  }

  /// Returns the loss and its gradients, from double precision.
  Arrays reference(const Arrays &in) const {
    const Values &x = in.at("x").values, &w = in.at("w").values, &labels = in.at("labels").values;
    const auto ignored = static_cast<float>(options.ignoreIndex);
    const auto count = std::ssize(labels) - std::ranges::count(labels, ignored);
    const double share = options.reduction == Reduction::Sum ? 1 : 1 / static_cast<double>(count);
    const double cap = options.softCap;
    std::vector<double> dx(x.size()), dw(w.size()), logits(vocabulary);
    double loss = 0;
    for (std::size_t token = 0; token < labels.size(); ++token) {
      if (labels[token] == ignored)
        continue;
      for (std::int64_t word = 0; word < vocabulary; ++word) {
        double sum = 0;
        for (std::int64_t k = 0; k < width; ++k)
          sum += double{x[(token * width) + k]} * w[(word * width) + k];
        logits[word] = cap > 0 ? cap * std::tanh(sum / cap) : sum;
      }
      const double top = std::ranges::max(logits);
      double total = 0;
      for (const double logit : logits)
        total += std::exp(logit - top);
      const auto label = static_cast<std::int64_t>(labels[token]);
      loss += share * (std::log(total) + top - logits[label]);
      for (std::int64_t word = 0; word < vocabulary; ++word) {
        const double slope = cap > 0 ? 1 - std::pow(logits[word] / cap, 2) : 1;
        const double gradient = ((std::exp(logits[word] - top) / total) - (word == label ? 1 : 0)) *
                                slope * share * in.at("loss.grad").values[0];
        for (std::int64_t k = 0; k < width; ++k) {
          dx[(token * width) + k] += gradient * w[(word * width) + k];
          dw[(word * width) + k] += gradient * x[(token * width) + k];
        }
      }
    }
    return {{"loss", filledArray({}, static_cast<float>(loss))},
            {"x.grad", {in.at("x").shape, {dx.begin(), dx.end()}}},
            {"w.grad", {in.at("w").shape, {dw.begin(), dw.end()}}}};
  }

  std::int64_t vocabulary = 131;
  DType type = DType::F32, labelType = DType::I64;
  bool freezesInput = false, freezesWeight = false;
  LossOptions options = {.recipe = "none", .chunk = 48};
};

/// Returns the norm of the difference over that of `want`.
double errorOf(const Array &got, const Array &want) {
  double difference = 0, size = 0;
  for (std::size_t i = 0; i < want.values.size(); ++i) {
    difference += std::pow(double{got.values.at(i)} - want.values[i], 2);
    size += std::pow(want.values[i], 2);
  }
  return std::sqrt(difference / size);
}

void expectExact(const Arrays &got, const Arrays &want, double tolerance = 1e-5) {
  for (const auto &[name, array] : want)
    EXPECT_LE(errorOf(got.at(name), array), tolerance) << name;
}

TEST(Loss, AgreesWithDoublePrecisionForAnyNumberOfChunks) {
  const Head head;
  Model model(head.text());
  for (const std::int64_t tokens : {100, 1, 48, 96, 7}) {
    const Arrays in = head.inputs(tokens, tokens), got = model.step(in);
    expectExact(got, head.reference(in));
    EXPECT_TRUE(sameBits(model.infer(in).at("loss").values, got.at("loss").values));
  }
}

TEST(Loss, TakesEveryOption) {
  const Head head{.vocabulary = 4501,
                  .labelType = DType::I32,
                  .options = {.recipe = "none",
                              .ignoreIndex = 4500,
                              .reduction = Reduction::Sum,
                              .softCap = 2.5,
                              .chunk = 16,
                              .transposed = true}};
  Model model(head.text());
  model.transposed = {"w", "w.grad"};
  const Arrays in = head.inputs(37);
  expectExact(model.step(in), head.reference(in));
}

// Such logits would vanish if they were shifted by their largest magnitude, or not at all.
TEST(Loss, IsStableForLogitsFarFromZero) {
  const Head head;
  Model model(head.text());
  Arrays in = head.inputs(9);
  for (std::int64_t word = 0; word < head.vocabulary; ++word)
    in["w"].values[word * width] = 16;
  for (std::int64_t token = 0; token < 9; ++token)
    in["x"].values[token * width] = token % 2 == 0 ? -16 : 16;
  // A logit of 256 has 2^-16 for its last bit.
  expectExact(model.step(in), head.reference(in), 2e-4);
}

TEST(Loss, ALabelOutsideTheVocabularyGivesNan) {
  const Head head;
  Model model(head.text());
  for (const float label : {-1.0F, 131.0F, -101.0F, 0x1p32F, 0x1p40F, -0x1p62F}) {
    Arrays in = head.inputs(60);
    in["labels"].values[50] = label;
    for (const auto &[name, array] : model.step(in))
      EXPECT_TRUE(std::isnan(amaxReference(array.values))) << name << " with the label " << label;
  }
}

TEST(Loss, TheMeanOfNoLabelsIsNanWithNoGradient) {
  const Head head;
  Model model(head.text());
  for (const std::int64_t tokens : {50, 0}) {
    Arrays in = head.inputs(tokens);
    in["labels"] = filledArray({tokens}, -100);
    const Arrays got = model.step(in);
    EXPECT_TRUE(std::isnan(got.at("loss").values[0]));
    EXPECT_EQ(amaxReference(got.at("x.grad").values), 0);
    EXPECT_EQ(amaxReference(got.at("w.grad").values), 0);
  }
}

TEST(Loss, AFrozenOperandChangesNoOtherResult) {
  const Arrays in = Head().inputs(100), all = Model(Head().text()).step(in);
  for (const bool ofInput : {false, true}) {
    Arrays want = all;
    want.erase(ofInput ? "x.grad" : "w.grad");
    const Head head{.freezesInput = ofInput, .freezesWeight = !ofInput};
    EXPECT_TRUE(sameBits(Model(head.text()).step(in), want));
  }
}

Head float8Head(const std::string &recipe) {
  return {.type = DType::BF16,
          .options = {.recipe = recipe, .reduction = Reduction::Sum, .chunk = 48}};
}

class LossUnder : public testing::TestWithParam<std::string> {};

// The chunks differ in size by powers of two, so that a scale or an amax of another would show.
TEST_P(LossUnder, EachChunkIsAHeadOfItsOwn) {
  const Head head = float8Head(GetParam());
  const Module module = compileForDevice(head.text());
  Arrays in = head.inputs(120);
  for (std::size_t i = 48 * width; i < in["x"].values.size(); ++i)
    in["x"].values[i] /= i < 96 * width ? 64 : 4;
  const Arrays got = Model(module).step(in);

  Arrays want = {{"loss", filledArray({}, 0)}, {"w.grad", filledArray(in["w"].shape, 0)}};
  Values ofInput;
  for (std::int64_t first = 0; first < 120; first += 48) {
    const std::int64_t rows = std::min<std::int64_t>(48, 120 - first);
    auto cut = [&](const Array &array, const Shape &shape) {
      const auto begin = array.values.begin() + (first * shape.elements() / rows);
      return Array{shape, {begin, begin + shape.elements()}};
    };
    Arrays own = in;
    own["x"] = cut(in["x"], {rows, width});
    own["labels"] = cut(in["labels"], {rows});
    const Arrays part = Model(module).step(own);
    std::ranges::copy(part.at("x.grad").values, std::back_inserter(ofInput));
    for (auto &[name, sum] : want)
      std::ranges::transform(sum.values, part.at(name).values, sum.values.begin(), std::plus());
  }
  EXPECT_TRUE(sameBits(got.at("x.grad").values, ofInput));
  expectExact(got, want);
  // Two operands of e5m2 and e4m3 are each off by up to an eighth and a sixteenth.
  expectExact(got, head.reference(in), 0.1);
}

TEST_P(LossUnder, NoScheduleAndNoReportChangesABit) {
  const Head head = float8Head(GetParam());
  const Module module = compileForDevice(head.text(), {.report = true});
  Model plain(module), recomputing(module), reported(module), unfused(head.text(), {.fuse = false});
  recomputing.context.setMemoryOptions({.checkpoint = Checkpoint::Full});
  reported.context.startReport();
  for (const unsigned seed : {1, 2}) {
    const Arrays in = head.inputs(100, seed), want = plain.step(in);
    for (Model *other : {&recomputing, &reported, &unfused}) {
      EXPECT_TRUE(sameBits(other->step(in), want));
      EXPECT_TRUE(sameBits(other->state(), plain.state()));
    }
  }
  const Report report = reported.context.finishReport();
  EXPECT_THAT(report.casts, testing::Contains(testing::AllOf(
                                testing::Field(&CastReport::name, "layer/w.input"),
                                testing::Field(&CastReport::elements, 2 * 100 * width))));
  for (const CastReport &cast : report.casts)
    EXPECT_GT(cast.sqnr, 20) << cast.name;
}

INSTANTIATE_TEST_SUITE_P(Recipes, LossUnder,
                         testing::Values("tensorwise", "delayed", "rowwise", "blockwise", "mxfp8"),
                         [](const auto &info) { return info.param; });

// Where the library takes block scales, a ragged chunk goes through a product in the workspace. The
// capacity ends in a short chunk, so a smaller call has the larger product.
TEST(Loss, NoTokenCountWithinAReservationAllocates) {
  Head head = float8Head("blockwise");
  head.vocabulary = 4096;
  const auto counts = std::make_shared<Counts>();
  Model model(compileForDevice(head.text()), watchedDevice(counts));
  model.tensorDevice = watchedDevice();
  model.infer(head.inputs(0));
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call above made it.
  model.layer->reserve({.tokens = 48 + 16});
  const int before = counts->allocations;
  for (const std::int64_t tokens : {47, 64})
    model.step(head.inputs(tokens));
  EXPECT_EQ(counts->allocations, before);
}

// A token's probabilities sum to 1, so a column that all words share gets no gradient.
TEST(Loss, RowScalesKeepTheTailOfALargeVocabulary) {
  Head head{.vocabulary = 1 << 18, .freezesWeight = true};
  auto biasUnder = [&](const std::string &recipe) {
    head.options = {.recipe = recipe, .reduction = Reduction::Sum};
    Arrays in = head.inputs(2);
    for (std::int64_t word = 0; word < head.vocabulary; ++word)
      in["w"].values[word * width] = 1;
    for (float &value : in["x"].values)
      value *= 0.3F;
    in["loss.grad"] = filledArray({}, 1);
    return std::abs(Model(head.text()).step(in).at("x.grad").values[0]);
  };
  EXPECT_LT(biasUnder("rowwise"), 0.02);
  EXPECT_GT(biasUnder("rowwise, grad_output = <dtype = e4m3>"), 0.1);
}

TEST(Loss, KeptCastsABudgetAndARebuildChangeNoBit) {
  const Head head = float8Head("delayed");
  const Module module = compileForDevice(head.text());
  Model plain(module), kept(module, Context(watchedDevice(), {.keepCasts = true})),
      budgeted(module, Context(watchedDevice(), {.memory = {.budget = std::size_t{1} << 30}}));
  float rebuilt = 0;
  plain.betweenCalls = [&](Layer &layer, Tape &tape, const std::vector<Tensor> &) {
    const Tensor loss(plain.context.device(), DType::F32, {});
    layer.rebuild(tape, {loss});
    rebuilt = loss.read().front();
  };
  for (const std::int64_t tokens : {100, 20}) {
    const Arrays in = head.inputs(tokens), want = plain.microBatch(in);
    EXPECT_EQ(rebuilt, want.at("loss").values[0]);
    EXPECT_TRUE(sameBits(kept.microBatch(in), want));
    EXPECT_TRUE(sameBits(budgeted.microBatch(in), want));
  }
}

// Row scales are applied by the first GEMM, and folded into the logits' gradient for the second.
TEST(Loss, TakesAWeightThatIsFloat8Already) {
  ModelBuilder builder("head");
  const ModelValue x = builder.argument("x", DType::F32, {Shape::dynamic, width});
  const ModelValue labels = builder.argument("labels", DType::I64, {Shape::dynamic});
  const ModelValue q = builder.parameter("q", DType::F8E4M3FN, {131, width}, {.frozen = true});
  const ModelValue scale = builder.parameter("scale", DType::F32, {131, 1}, {.frozen = true});
  builder.result("loss", builder.linearCrossEntropy(x, builder.dequantize(q, scale), labels,
                                                    {.recipe = "rowwise", .chunk = 48}));
  const Head head;
  Arrays in = head.inputs(100);
  in["q"] = randomArray({131, width}, 5, 1, DType::F8E4M3FN);
  in["scale"] = randomArray({131, 1}, 6, 0.3F, DType::F32);
  for (std::size_t i = 0; i < in["w"].values.size(); ++i)
    in["w"].values[i] = in["q"].values[i] * in["scale"].values[i / width];
  Arrays want = head.reference(in);
  want.erase("w.grad");
  expectExact(Model(builder.text().text).step(in), want, 0x1p-4);
}

// The two loops have other chunks, and the first's loss is read by the second's backward pass.
TEST(Loss, TwoLossesShareTheirLabelsAndAWeightThatALayerAlsoUses) {
  const std::string text = R"(
    !x = tensor<?x?x24xf32>
    !h = tensor<?x?x131xf32>
    !w = tensor<131x24xf32>
    !labels = tensor<?x?xi64>
    func.func @f(%x: !x {f8.name = "x"}, %labels: !labels {f8.name = "labels"})
        -> (tensor<f32> {f8.name = "loss"}, !h {f8.name = "h"})
        attributes {f8.recipe = #f8.recipe<none>} {
      %w = f8.param "w" : !w
      %a = f8.linear_cross_entropy %x, %w, %labels {chunk = 16} : (!x, !w, !labels) -> tensor<f32>
      %h = f8.linear %x, %w : (!x, !w) -> !h
      %b = f8.linear_cross_entropy %x, %w, %labels {chunk = 32} : (!x, !w, !labels) -> tensor<f32>
      %loss = arith.mulf %a, %b : tensor<f32>
      return %loss, %h : tensor<f32>, !h
    })";
  const Head head;
  Arrays in = head.inputs(75);
  const float loss = head.reference(in).at("loss").values[0];
  Arrays once = in;
  once["loss.grad"].values[0] *= 2 * loss;
  Arrays want = head.reference(once);
  want["loss"].values[0] = loss * loss;

  // The layer's gradient is 1 for the first token's first output, and 0 elsewhere.
  in["x"].shape = {3, 25, width};
  in["labels"].shape = {3, 25};
  in["h.grad"] = filledArray({3, 25, 131}, 0);
  in["h.grad"].values[0] = 1;
  for (std::int64_t k = 0; k < width; ++k) {
    want["x.grad"].values[k] += in["w"].values[k];
    want["w.grad"].values[k] += in["x"].values[k];
  }
  Model model(text);
  for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
    model.context.setMemoryOptions({.checkpoint = policy});
    expectExact(model.step(in), want);
  }
}

} // namespace
} // namespace f8c::test
