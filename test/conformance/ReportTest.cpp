#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "test/support/Blocks.h"
#include "test/support/LinearReference.h"
#include "test/support/RandomGraph.h"

#include <cmath>

namespace f8c::test {
namespace {

CompileOptions reporting() { return {.report = true}; }

Report reportOn(Model &model, const Arrays &inputs) {
  model.context.startReport();
  model.step(inputs);
  return model.context.finishReport();
}

template <typename Row>
Row find(const std::vector<Row> &rows, const std::string &name) {
  return rows.at(std::ranges::find(rows, "layer/" + name, &Row::name) - rows.begin());
}

double sqnrOf(const Doubles &exact, const Doubles &got) {
  double signal = 0, noise = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    signal += std::pow(exact[i], 2);
    noise += std::pow(exact[i] - got[i], 2);
  }
  return 10 * std::log10(signal / noise);
}

/// a^T b, for matrices of `rows` rows.
Doubles overRows(const Doubles &a, const Doubles &b, std::size_t rows) {
  const std::size_t m = a.size() / rows, n = b.size() / rows;
  Doubles product(m * n);
  for (std::size_t row = 0; row < rows; ++row)
    for (std::size_t i = 0; i < product.size(); ++i)
      product[i] += a[(row * m) + (i / n)] * b[(row * n) + (i % n)];
  return product;
}

constexpr auto mixed =
    "mxfp8, input = <granularity = tensor, scaling = static, scale = 1>, weight = <granularity = "
    "row>, "
    "input_for_grad_weight = <granularity = mx32, scaling = dynamic>, "
    "gemm_grad_input = <high_precision = true>, gemm_grad_weight = <dtype = f32>";

TEST(Report, CountsWhatIsClippedAndFlushedOverAllCalls) {
  Model model(linearText(40, 24, mixed), reporting());
  Arrays in = linearInputs(5, 40, 24);
  in["x"] = filledArray({5, 40}, 0);
  // 2^-10 is a tie that goes to zero, and 448 fits.
  std::ranges::copy(Values{1000, -450, 448, 0x1p-10, -0x1p-12, 0x1p-20, 0x1p-9},
                    in["x"].values.begin());
  model.context.startReport();
  model.microBatch(in);
  model.infer(linearInputs(0, 40, 24));
  in["x"] = filledArray({5, 40}, 1);
  model.infer(in);
  const CastReport cast = find(model.context.finishReport().casts, "w.input");
  EXPECT_EQ(cast.elements, 400);
  EXPECT_EQ(cast.amax, 1000);
  EXPECT_EQ(std::pair(cast.smallestScale, cast.largestScale), std::pair(1.0F, 1.0F));
  EXPECT_EQ(cast.clippedShare, 2.0 / 400);
  EXPECT_EQ(cast.flushedShare, 3.0 / 400);
  EXPECT_NEAR(cast.sqnr,
              10 * std::log10((1e6 + (450 * 450) + (448 * 448) + 200) / ((552 * 552) + 4)), 1e-9);
}

TEST(Report, MeasuresEachLayoutAndGemmAsTheReferenceDoes) {
  Model model(linearText(40, 24, mixed), reporting());
  Arrays in = linearInputs(70, 40, 24);
  in["x"] = unevenArray({70, 40}, 0);
  const Report report = reportOn(model, in);
  EXPECT_EQ(report.casts.size(), 4);
  EXPECT_EQ(report.firstNan + report.firstInfinity, "");

  const BlockCastResult x = castReference(in["x"], {32, 1}),
                        dy = castReference(in["y.grad"], {32, 1});
  const CastReport turned = find(report.casts, "w.input_for_grad_weight"),
                   weight = find(report.casts, "w.weight");
  EXPECT_NEAR(turned.sqnr, sqnrOf(exactly(in["x"]), x.seen.values), 1e-9);
  EXPECT_EQ(turned.smallestScale, std::ranges::min(x.scales.values));
  EXPECT_EQ(turned.largestScale, std::ranges::max(x.scales.values));
  EXPECT_NEAR(weight.sqnr,
              sqnrOf(exactly(in["w"]), castReference(in["w"], {1, 0, false}).seen.values), 1e-9);
  EXPECT_EQ(weight.clippedShare, 0);

  // The sums' own errors are about 2^-11, against the casts' 2^-5.
  EXPECT_NEAR(find(report.gemms, "w.gemm_grad_weight").sqnr,
              sqnrOf(overRows(exactly(in["y.grad"]), exactly(in["x"]), 70),
                     overRows(dy.seen.values, x.seen.values, 70)),
              0.15);
  // Rounding to bf16 alone leaves about 55 dB.
  EXPECT_NEAR(find(report.gemms, "w.gemm_grad_input").sqnr, 55.5, 1);
}

TEST(Report, TheRangeOfScalesIsOfTheBlocksThatHaveNumbers) {
  Model model(linearText(40, 24, mixed), reporting());
  Arrays in = linearInputs(3, 40, 24);
  auto rangeOfWeight = [&] {
    const CastReport cast = find(reportOn(model, in).casts, "w.weight");
    return std::pair(cast.smallestScale, cast.largestScale);
  };
  in["w"] = filledArray({24, 40}, 0);
  EXPECT_EQ(rangeOfWeight(), std::pair(448 / 1e-12F, 448 / 1e-12F));
  in["w"].values[0] = 7;
  in["w"].values[40] = 56;
  in["w"].values[80] = NAN;
  EXPECT_EQ(rangeOfWeight(), std::pair(8.0F, 64.0F));
}

// docs/recipes.md quotes these.
TEST(Report, ShowsOneSpikeStallASaturatingCastForAWholeWindow) {
  Model model(quantizeText(256, DType::BF16, DType::F8E4M3FN, "scaling = delayed, recast = false"),
              reporting());
  for (unsigned step = 0; step < 20; ++step) {
    Array x = randomArray({16, 256}, step);
    x.values[0] = step == 1 ? 1e6F : 5;
    const CastReport cast = reportOn(model, {{"x", x}}).casts.at(0);
    const bool isStalled = step >= 2 && step < 2 + 16;
    EXPECT_EQ(cast.clippedShare, step == 1 ? 1.0 / 4096 : 0) << step;
    EXPECT_NEAR(cast.flushedShare, isStalled ? 0.97 : 0, 0.01) << step;
    EXPECT_NEAR(cast.sqnr, step >= 1 && step < 2 + 16 ? 0 : 31.5, 1) << step;
  }
}

TEST(Report, NamesTheFirstTensorWithANan) {
  Model model(R"(!x = tensor<?x16xbf16>
    func.func @f(%x: !x {f8.name = "x"}) -> (!x {f8.name = "y"}) {
      %w = f8.param "w" : tensor<16x16xbf16>
      %root = math.sqrt %x : !x
      %act = f8.silu %root : !x
      %y = f8.linear %act, %w : (!x, tensor<16x16xbf16>) -> !x
      return %y : !x
    })",
              reporting());
  auto firstWith = [&](const char *name, float value) {
    Arrays in = linearInputs(3, 16, 16);
    in["x"] = filledArray({3, 16}, 2);
    in[name].values.back() = value;
    const Report report = reportOn(model, in);
    return report.firstNan + "|" + report.firstInfinity;
  };
  EXPECT_EQ(firstWith("x", 1), "|");
  EXPECT_EQ(firstWith("x", NAN), "argument 'x', in layer 'layer'|");
  EXPECT_EQ(firstWith("w", NAN), "parameter 'w', in layer 'layer'|");
  EXPECT_EQ(firstWith("x", -1), "a value computed by math.sqrt on line 4, in layer 'layer'|");
  EXPECT_EQ(firstWith("y.grad", INFINITY),
            "the cast 'w.grad_output', in layer 'layer'|the gradient of 'y', in layer 'layer'");
  EXPECT_EQ(firstWith("x", 0), "|the gradient of 'x', in layer 'layer'");
}

TEST(Report, ChangesNoResultOrStateAndCostsNothingWhenOff) {
  const std::string text = blockText(Block::PackedGeglu, 37, 144);
  const auto counts = std::make_shared<Counts>(), plainCounts = std::make_shared<Counts>();
  const char *recipe = "delayed, weight = <scaling = dynamic, power_of_two = true>";
  Model watched(compileForDevice(text, {.recipe = recipe, .report = true}), watchedDevice(counts));
  Model plain(compileForDevice(text, {.recipe = recipe}), watchedDevice(plainCounts));
  EXPECT_EQ(artifactOf(watched.module).targets[0].code, artifactOf(plain.module).targets[0].code);
  for (unsigned step = 0; step < 4; ++step) {
    const Arrays in = randomInputs(plain.module, 40, 0, static_cast<float>(1 + (step % 2)));
    if (step == 2) {
      EXPECT_EQ(std::tuple(counts->allocations, counts->loads, counts->gemms),
                std::tuple(plainCounts->allocations, plainCounts->loads, plainCounts->gemms));
      watched.context.startReport();
    }
    EXPECT_TRUE(sameBits(watched.step(in), plain.step(in))) << step;
    EXPECT_TRUE(sameBits(watched.state(), plain.state())) << step;
    const GuessReport guessed = watched.context.guessCounts().at(0);
    EXPECT_EQ(guessed.guesses, step + 1);
    EXPECT_EQ(guessed.hits, plain.context.guessCounts().at(0).hits);
    if (step == 2) {
      const Report report = watched.context.finishReport();
      EXPECT_EQ(std::pair(report.casts.size(), report.gemms.size()), std::pair(12UL, 6UL));
      EXPECT_THAT(report.casts,
                  testing::Contains(testing::Field(&CastReport::name, report.guesses.at(0).name)));
    }
  }
}

TEST(Report, ATapeMayCrossEitherEndAndAGraphIsSeen) {
  const std::filesystem::path path = scratchFolder() / "linear.f8c";
  compileForDevice(linearText(40, 24, mixed), reporting()).save(path);
  Model model(Module::load(path));
  Arrays in = linearInputs(9, 40, 24), want = model.step(in);
  auto upload = [&](const char *name) {
    return toDevice(model.tensorDevice, DType::BF16, in[name]);
  };
  const Tensor x = upload("x"), w = upload("w"), b = upload("b"), dy = upload("y.grad"),
               y = upload("y.grad");
  const Tensor dw(model.tensorDevice, DType::F32, {24, 40});
  Context context(model.tensorDevice);
  Layer layer(context, "layer", model.module, {{"w", w, dw.view()}, {"b", b}});

  Tape early = layer.forward({x}, {y});
  context.startReport();
  Tape late = layer.forward({x}, {y});
  layer.backward(std::move(early), {dy}, {});
  EXPECT_TRUE(sameBits(dw.read(), want["w.grad"].values));
  EXPECT_EQ(context.finishReport().gemms.size(), 1);
  dw.write(Values(want["w.grad"].values.size()));
  layer.backward(std::move(late), {dy}, {});
  EXPECT_TRUE(sameBits(dw.read(), want["w.grad"].values));

  Graph graph(context, [&](Stream stream) {
    layer.backward(layer.forward({x}, {y}, {stream}), {dy}, {}, {stream});
  });
  for (int step = 0; step < 6; ++step) {
    if (step == 4)
      context.startReport();
    graph.run();
    if (step == 4) {
      EXPECT_EQ(context.finishReport().gemms.size(), 2);
    }
    EXPECT_TRUE(sameBits(dw.read(), want["w.grad"].values));
  }
}

TEST(Report, NeedsItsCodeAndRunsOneAtATime) {
  Model model(linearText(17, 10));
  EXPECT_THAT([&] { return model.context.finishReport(); }, failsWith("was not started"));
  model.context.startReport();
  EXPECT_THAT([&] { model.context.startReport(); }, failsWith("before the last is finished"));
  EXPECT_THAT([&] { model.step(linearInputs(3, 17, 10)); },
              failsWith("compile it with the option 'report'"));
  EXPECT_THAT(model.context.finishReport().casts, testing::IsEmpty());
  EXPECT_NO_THROW(model.step(linearInputs(3, 17, 10)));
}

} // namespace
} // namespace f8c::test
