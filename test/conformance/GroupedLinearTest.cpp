/// Each group of `f8.grouped_linear` is an `f8.linear` of its own rows.

#include "lib/support/Internal.h"
#include "lib/target/GemmShape.h"
#include "runtime/hal/Backend.h"
#include "test/support/Experts.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <deque>

namespace f8c::test {
namespace {

constexpr std::int64_t experts = 4, depth = 150, outputs = 136, allRows = 300;

/// Empty groups at the start, inside and at the end; one expert alone; rows past the last end;
/// sizes around those of tiles and blocks; and no rows at all.
std::vector<std::vector<std::int64_t>> routings() {
  std::vector<std::vector<std::int64_t>> all = {
      {0, 129, 0, 171}, {128, 1, 31, 0}, {0, 0, allRows, 0}, {0, 0, 0, 0}};
  for (const unsigned seed : {1, 2}) {
    std::mt19937 engine(seed);
    std::ranges::generate(all.emplace_back(experts),
                          [&] { return engine() % (allRows / experts); });
  }
  return all;
}

/// A GEMM's operand. A group's matrix may have more rows of padding than a linear layer's.
struct SeenBytes {
  bool startsWith(const SeenBytes &other) const {
    return matrix.starts_with(other.matrix) && scales == other.scales;
  }
  std::string matrix, scales = {};
};

/// A model whose GEMMs note their operands' bytes and scales, as the library gets them.
struct Watched {
  explicit Watched(const Module &module) : model(module, watchedDevice(counts)) {
    counts->onGemm = [this](const GemmShape &shape, const runtime::GemmOperands &operands, Stream) {
      seen.push_back(
          read(shape, shape.lhs, operands.lhs, operands.lhsInverse, shape.lhsScales, true));
      seen.push_back(
          read(shape, shape.rhs, operands.rhs, operands.rhsInverse, shape.rhsScales, false));
    };
  }

  Arrays step(const Arrays &inputs) {
    seen.clear();
    return model.step(inputs);
  }

  std::string download(const void *from, std::int64_t bytes) const {
    std::string copy(bytes, 0);
    backendOf(model.context.device()).download(copy.data(), from, bytes, nullptr);
    return copy;
  }

  /// A call may have rows of padding, whose scales mean nothing. Such a row is all zeros.
  SeenBytes read(const GemmShape &shape, DType type, const void *matrix, const float *inverses,
                 const ScaleLayout &layout, bool isLhs) const {
    const std::int64_t count = isLhs ? shape.m : shape.n;
    const auto rowBytes = static_cast<std::int64_t>(shape.k * sizeOf(type));
    SeenBytes bytes{download(matrix, count * rowBytes)};
    if (!inverses)
      return bytes;
    const ScaleIndexer indexer = ScaleIndexer::of(layout, count, shape.k);
    const std::int64_t size = layout.tiled ? 1 : 4;
    const std::string scales =
        download(inverses, layout.hasBlocks() ? layout.bytesFor(count, shape.k)
                           : layout.rows == 0 ? 4
                                              : 4 * count);
    for (std::int64_t row = 0; row < count; ++row)
      for (std::int64_t along = 0; along < shape.k; along += 32)
        if (bytes.matrix[(row * rowBytes) + along] != 0)
          bytes.scales += scales.substr(indexer.indexOf(row, along) * size, size);
    return bytes;
  }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  Model model;
  std::vector<SeenBytes> seen;
};

/// A GPU's library may add in another order for a group than for a layer of that size.
void expectSameProduct(const Array &got, const Array &want, const std::string &what) {
  if (!testsAGpu()) {
    EXPECT_TRUE(sameBits(got.values, want.values)) << what;
    return;
  }
  ASSERT_EQ(got.values.size(), want.values.size());
  double signal = 0, noise = 0;
  for (std::size_t i = 0; i < want.values.size(); ++i) {
    signal += std::pow(want.values[i], 2);
    noise += std::pow(got.values[i] - want.values[i], 2);
  }
  EXPECT_LE(std::sqrt(noise), 0x1p-8 * std::sqrt(signal)) << what;
}

Arrays groupedInputs(const Module &module, const std::vector<std::int64_t> &counts, unsigned seed) {
  Arrays in = randomInputs(module, allRows, seed);
  in["ends"] = endsOf(counts);
  in["x"] = unevenArray(in["x"].shape, seed);
  // Each expert's weight has another size, so that a scale that spans two would show.
  Values &weight = in["w"].values;
  for (std::size_t i = 0; i < weight.size(); ++i)
    weight[i] = std::ldexp(weight[i], static_cast<int>(i * counts.size() / weight.size()));
  const auto end = static_cast<std::int64_t>(in["ends"].values.back());
  for (Array *array : {&in["x"], &in["y.grad"]})
    std::fill(array->values.begin() + (end * array->shape[1]), array->values.end(), NAN);
  return in;
}

Array expertOf(const Array &stacked, std::int64_t expert) {
  Array own = rowsOf(stacked, expert, 1);
  own.shape = stacked.shape.rank() == 3 ? Shape{stacked.shape[1], stacked.shape[2]}
                                        : Shape{stacked.shape[1]};
  return own;
}

void expectLinearLayers(const std::string &recipe, bool transposed) {
  Watched grouped(compileForDevice(groupedText(experts, depth, outputs, recipe, transposed)));
  const std::string text = linearText(depth, outputs, recipe);
  const Module linear = compileForDevice(transposed ? withTransposedWeights(text) : text);
  std::deque<Watched> dense;
  for (std::int64_t expert = 0; expert < experts; ++expert)
    dense.emplace_back(linear);

  for (unsigned seed = 0; const std::vector<std::int64_t> &counts : routings()) {
    SCOPED_TRACE(testing::PrintToString(counts));
    Arrays in = groupedInputs(grouped.model.module, counts, ++seed), got = grouped.step(in);
    // Each of the three GEMMs has two operands for every expert with rows.
    std::array<std::vector<SeenBytes>, 3> operands;
    std::int64_t first = 0;
    for (std::int64_t expert = 0; expert < experts; first += counts[expert++]) {
      auto own = [&](const Array &array) { return rowsOf(array, first, counts[expert]); };
      Arrays want = dense[expert].step({{"x", own(in["x"])},
                                        {"w", expertOf(in["w"], expert)},
                                        {"b", expertOf(in["b"], expert)},
                                        {"y.grad", own(in["y.grad"])}});
      expectSameProduct(own(got["y"]), want["y"], "y");
      expectSameProduct(own(got["x.grad"]), want["x.grad"], "x.grad");
      expectSameProduct(expertOf(got["w.grad"], expert), want["w.grad"], "w.grad");
      EXPECT_TRUE(sameBits(expertOf(got["b.grad"], expert).values, want["b.grad"].values));
      for (std::size_t index = 0; const SeenBytes &operand : dense[expert].seen)
        operands.at(index++ / 2).push_back(operand);
    }
    std::vector<SeenBytes> expected;
    for (const std::vector<SeenBytes> &ofGemm : operands)
      expected.insert(expected.end(), ofGemm.begin(), ofGemm.end());
    EXPECT_EQ(expected.size(), 6 * (experts - std::ranges::count(counts, 0)));
    EXPECT_TRUE(std::ranges::equal(grouped.seen, expected, &SeenBytes::startsWith))
        << "the casts' bytes or scales differ";
    for (const char *name : {"y", "x.grad"})
      EXPECT_THAT(rowsOf(got[name], first, allRows - first).values, testing::Each(0)) << name;
  }

  Arrays states;
  for (std::int64_t expert = 0; expert < experts; ++expert)
    for (const auto &[name, history] : dense[expert].model.state())
      states[fmt::format("{}[{}]", name, expert)] = history;
  EXPECT_TRUE(sameBits(grouped.model.state(), states));
  EXPECT_EQ(states.empty(), !recipe.starts_with("delayed"));
}

class GroupedPreset : public testing::TestWithParam<std::string> {};

TEST_P(GroupedPreset, EachGroupIsALinearLayerOfItsOwn) { expectLinearLayers(GetParam(), false); }
TEST_P(GroupedPreset, SoItIsWithATransposedWeight) { expectLinearLayers(GetParam(), true); }

INSTANTIATE_TEST_SUITE_P(Experts, GroupedPreset,
                         testing::Values("delayed", "delayed_saturating", "tensorwise",
                                         "tensorwise_pow2", "rowwise", "rowwise_with_gw_hp",
                                         "blockwise", "mxfp8", "none"),
                         [](const auto &info) { return info.param; });

/// A layer with tensors that stay, for tests of the API.
class GroupedLayer : public testing::Test {
protected:
  Tensor upload(const std::string &name, DType type = DType::BF16) {
    return toDevice(device, type, in.at(name));
  }
  Tensor like(const Tensor &tensor) const { return {device, tensor.dtype(), tensor.shape()}; }
  Arrays outcome() const {
    Arrays all;
    for (const auto &[name, tensor] :
         {std::pair{"y", y}, {"x.grad", dx}, {"w.grad", dw}, {"b.grad", db}})
      all[name] = {tensor.shape(), tensor.read()};
    return all;
  }
  void step(const TensorView &given, const BackwardOptions &options = {}) {
    layer.backward(layer.forward({x, given}, {y}), {dy}, {Gradient(dx, options.accumulate), {}},
                   options);
  }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const Module module = compileForDevice(groupedText(experts, depth, outputs, "blockwise"));
  Arrays in = groupedInputs(module, {70, 0, 131, 99}, 1);
  const Arrays expected = Model(module).step(in);
  const Tensor x = upload("x"), ends = upload("ends", DType::I32), w = upload("w"), b = upload("b"),
               dy = upload("y.grad");
  const Tensor y = like(dy), dx = like(x), dw = like(w), db = like(b);
  Context context{device};
  Layer layer{context, "layer", module, {{"w", w, dw.view()}, {"b", b, db.view()}}};
};

TEST_F(GroupedLayer, TakesItsEndsFromTheHostOrFromAnyView) {
  std::array<std::int32_t, 2 * experts> spaced = {70, -1, 70, -1, 201, -1, 300, -1};
  step({.data = spaced.data(), .dtype = DType::I32, .shape = {experts}, .strides = {2}});
  EXPECT_TRUE(sameBits(outcome(), expected));

  const Tensor onDevice(device, DType::I32, {experts, 2});
  onDevice.writeBytes(std::as_bytes(std::span(spaced)));
  context.endStep();
  step({onDevice.view().data, DType::I32, {experts}, device.id(), {2}});
  EXPECT_TRUE(sameBits(outcome(), expected));
}

TEST_F(GroupedLayer, AddsToGradientsAndLeavesThoseOfEmptyGroups) {
  step(ends);
  const Tensor none = toDevice(device, DType::I32, endsOf({0, 0, 0, 0}));
  step(none, {.accumulate = true});
  for (const char *name : {"x.grad", "w.grad", "b.grad"})
    EXPECT_TRUE(sameBits(outcome()[name].values, expected.at(name).values)) << name;

  step(ends, {.accumulate = true});
  for (const char *name : {"x.grad", "w.grad", "b.grad"}) {
    const Values got = outcome()[name].values, &once = expected.at(name).values;
    for (std::size_t i = 0; i < once.size(); ++i)
      ASSERT_NEAR(got[i], 2 * once[i], std::abs(once[i]) * 0x1p-6) << name << " " << i;
  }
}

TEST_F(GroupedLayer, RefusesEndsThatFallOrPassTheRows) {
  using Ends = std::array<std::int32_t, experts>;
  for (const auto &[bad, message] : std::map<Ends, std::string>{
           {{70, 60, 201, 300},
            "expected argument 'ends' to start from 0 and never fall, but end 1 falls to 60"},
           {{-5, 60, 201, 300}, "end 0 falls to -5"},
           {{70, 80, 201, 301},
            "expected argument 'ends' to stay within the 300 rows, but end 3 is 301"},
           {{INT32_MAX, INT32_MIN, 0, 0}, "end 0 is 2147483647"}}) {
    const Tensor onDevice(device, DType::I32, {experts});
    onDevice.writeBytes(std::as_bytes(std::span(bad)));
    Ends copy = bad;
    for (const TensorView &view :
         {onDevice.view(), TensorView{copy.data(), DType::I32, {experts}}}) {
      EXPECT_THAT([&] { step(view); }, failsWith(message));
      EXPECT_THAT([&] { layer.infer({x, view}, {y}); }, failsWith(message));
    }
  }
  step(ends);
  EXPECT_TRUE(sameBits(outcome(), expected));
}

TEST_F(GroupedLayer, ANewRoutingLoadsAndAllocatesNothing) {
  step(ends);
  std::vector<Tensor> others;
  for (const std::vector<std::int64_t> &routing : routings())
    others.push_back(toDevice(device, DType::I32, endsOf(routing)));
  const Counts before = *counts;
  for (const Tensor &other : others)
    step(other);
  EXPECT_EQ(counts->allocations, before.allocations);
  EXPECT_EQ(counts->loads, before.loads);
}

TEST_F(GroupedLayer, AGraphFollowsEachRouting) {
  Graph graph(context, [&](Stream stream) {
    layer.backward(layer.forward({x, ends}, {y}, {.stream = stream}), {dy}, {dx, {}},
                   {.stream = stream});
    context.endStep({.stream = stream});
  });
  ends.write(endsOf({1, 2, 3, 4}).values);
  for (int run = 0; run < 3; ++run)
    graph.run();
  ends.write(in["ends"].values);
  graph.run();
  EXPECT_TRUE(sameBits(outcome(), expected));
}

TEST_F(GroupedLayer, AFunctionGivesTheSameWithAnyHostCopyOrNone) {
  const Tensor others = toDevice(device, DType::I32, endsOf({1, 2, 3, 4}));
  for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
    const Function function(device, module, policy);
    const std::size_t bytes =
        function.tapeSize().fixedBytes + (allRows * function.tapeSize().bytesPerToken);
    const std::array memory = {device.allocate(bytes), device.allocate(bytes)};
    const std::span tape(static_cast<std::byte *>(memory[0].get()), bytes),
        otherTape(static_cast<std::byte *>(memory[1].get()), bytes);
    GroupEnds own, another;
    // Both now hold another routing, and no backward call has used it.
    function.forward({x, others}, {w, b}, {y}, tape, {.groupEnds = &own});
    function.forward({x, others}, {w, b}, {y}, otherTape, {.groupEnds = &another});
    for (GroupEnds *given : {&own, &another, static_cast<GroupEnds *>(nullptr)}) {
      function.forward({x, ends}, {w, b}, {y}, tape, {.groupEnds = &own});
      function.backward({x, ends}, {w, b}, tape, {dy}, {dx, {}}, {dw, db}, {.groupEnds = given});
      EXPECT_TRUE(sameBits(outcome(), expected));
    }
  }
}

TEST_F(GroupedLayer, AGraphCallsAFunctionEachTime) {
  const Function function(device, module, Checkpoint::None);
  int calls = 0;
  Graph graph(context, [&](Stream stream) {
    function.infer({x, ends}, {w, b}, {y}, {.stream = stream});
    ++calls;
  });
  for (int run = 0; run < 3; ++run)
    graph.run();
  EXPECT_EQ(calls, 3);
  EXPECT_TRUE(sameBits(y.read(), expected.at("y").values));
}

TEST(GroupedLinear, AFunctionsStateHasAHistoryForEachExpert) {
  const Device device = watchedDevice();
  const Module module = compileForDevice(groupedText(experts, depth, outputs, "delayed"));
  const Function function(device, module);
  EXPECT_THAT(function.historyNames(),
              testing::AllOf(testing::SizeIs(3 * experts), testing::Contains("w.input[3]")));
  const std::size_t bytes =
      function.tapeSize().fixedBytes + (allRows * function.tapeSize().bytesPerToken);
  const std::shared_ptr<void> tape = device.allocate(bytes);
  auto forward = [&](FunctionState &state, unsigned seed) {
    Arrays in = groupedInputs(module, {70, 0, 131, 99}, seed);
    const Tensor y(device, DType::BF16, {allRows, outputs});
    auto upload = [&](const char *name, DType type = DType::BF16) {
      return toDevice(device, type, in[name]);
    };
    function.forward({upload("x"), upload("ends", DType::I32)}, {upload("w"), upload("b")}, {y},
                     {static_cast<std::byte *>(tape.get()), bytes}, {.state = &state});
    state.endStep();
    return y.read();
  };
  FunctionState first, loaded, reloaded, empty;
  forward(first, 1);
  forward(reloaded, 3);
  loaded.loadFromBytes(first.saveToBytes());
  reloaded.loadFromBytes(first.saveToBytes());
  const Values want = forward(first, 2);
  EXPECT_TRUE(sameBits(forward(loaded, 2), want));
  EXPECT_TRUE(sameBits(forward(reloaded, 2), want));
  EXPECT_FALSE(sameBits(forward(empty, 2), want));
}

TEST(GroupedLinear, AReportHasWhatEachExpertsOwnLayerWould) {
  const std::vector<std::int64_t> counts = {70, 0, 131, 40};
  auto reportOn = [](const std::string &text, const Arrays &inputs) {
    Model model(text, {.report = true});
    model.context.startReport();
    model.step(inputs);
    return model.context.finishReport();
  };
  for (const std::string recipe : {"blockwise", "rowwise_with_gw_hp"}) {
    const std::string text = groupedText(experts, depth, outputs, recipe);
    Arrays in = groupedInputs(compileForDevice(text, {.report = true}), counts, 1);
    const Report got = reportOn(text, in),
                 want = reportOn(linearText(depth, outputs, recipe),
                                 {{"x", rowsOf(in["x"], 70, 131)},
                                  {"w", expertOf(in["w"], 2)},
                                  {"b", expertOf(in["b"], 2)},
                                  {"y.grad", rowsOf(in["y.grad"], 70, 131)}});
    EXPECT_EQ(got.gemms.size(), 3 * want.gemms.size());
    for (const CastReport &cast : want.casts) {
      const auto own = std::ranges::find(got.casts, cast.name + "[2]", &CastReport::name);
      ASSERT_NE(own, got.casts.end()) << cast.name;
      EXPECT_EQ(std::tie(own->elements, own->amax, own->sqnr, own->smallestScale),
                std::tie(cast.elements, cast.amax, cast.sqnr, cast.smallestScale));
    }
    for (const GemmReport &gemm : want.gemms) {
      const auto own = std::ranges::find(got.gemms, gemm.name + "[2]", &GemmReport::name);
      ASSERT_NE(own, got.gemms.end()) << gemm.name;
      EXPECT_NEAR(own->sqnr, gemm.sqnr, 0.1) << gemm.name;
    }
  }
}

} // namespace
} // namespace f8c::test
