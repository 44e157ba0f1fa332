/// If every rank has the same rows, each must compute just what a single rank does.

#include "lib/numerics/Formats.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "test/ranks/Team.h"
#include "test/support/Checkpointing.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

/// On 2, 3 and 5 ranks, shards cut the blocks of the first weight. The second's are (6, 6, 4) rows
/// on 3 ranks, and its last is empty on 5.
std::string twoLinears(const std::string &recipe, DType type = DType::F32, int hidden = 301) {
  return fmt::format(R"(
    !x = tensor<?x136xbf16>
    !h = tensor<?x{2}xbf16>
    !y = tensor<?x16xbf16>
    !w1 = tensor<{2}x136x{1}>
    !w2 = tensor<16x{2}x{1}>
    func.func @two(%x: !x {{f8.name = "x"}}) -> (!y {{f8.name = "y"}}) {{
      %w1 = f8.param "w1" : !w1
      %w2 = f8.param "w2" : !w2
      %h = f8.linear %x, %w1 {{recipe = #f8.recipe<{0}>}} : (!x, !w1) -> !h
      %y = f8.linear %h, %w2 {{recipe = #f8.recipe<{0}>}} : (!h, !w2) -> !y
      return %y : !y
    }})",
                     recipe, nameOf(type), hidden);
}

/// The bytes of each float8 GEMM's right operand with its padding, and of its scales, as the
/// library gets them.
using Operands = std::vector<std::vector<std::uint8_t>>;

Device watchOperands(Operands &seen) {
  const auto counts = std::make_shared<Counts>();
  counts->onGemm = [&seen](const GemmShape &shape, const runtime::GemmOperands &operands,
                           Stream stream) {
    auto add = [&](const void *from, std::int64_t bytes) {
      backendOf(testDevice()).download(seen.emplace_back(bytes).data(), from, bytes, stream);
    };
    if (shape.mode == ScaleMode::WidenOperands)
      add(operands.rhs, 2 * shape.n * shape.k);
    if (!isFloat8(shape.rhs))
      return;
    const ScaleLayout &grid = shape.rhsScales;
    const std::int64_t padding = shape.padding;
    add(operands.rhs, roundUp(shape.n, padding) * roundUp(shape.k, padding));
    if (!operands.rhsInverse)
      return;
    if (grid.tiled || shape.mode == ScaleMode::Mx)
      return add(operands.rhsInverse, ceilDiv(shape.n, 128) * ceilDiv(shape.k, 128) * 512);
    // The library may be given padded rows, which are zeros, and whose scales mean nothing.
    const std::vector<std::uint8_t> &bytes = seen.back();
    const auto last = std::find_if(bytes.rbegin(), bytes.rend(), std::identity());
    const std::int64_t rows = ceilDiv(bytes.rend() - last, roundUp(shape.k, padding)),
                       down = grid.rows == 0 ? 1 : ceilDiv(rows, grid.rows),
                       along = grid.hasBlocks() ? ceilDiv(shape.k, grid.depth) : 1;
    const ScaleLayout::Strides strides = grid.stridesFor(shape.n, shape.k);
    const bool byDepth = grid.byDepth || !grid.hasBlocks();
    for (std::int64_t line = 0; line < (byDepth ? along : down); ++line)
      add(operands.rhsInverse + (line * (byDepth ? strides.depth : strides.row)),
          4 * (byDepth ? down : along));
  };
  return watchedDevice(counts);
}

/// Runs the same steps on one device and sharded.
class Twins {
public:
  Twins(const Team &team, const Module &module, const ShardingOptions &options = {},
        const MemoryOptions &memory = {})
      : team(team), single(module, watchOperands(ofSingle)),
        sharded(module, Context(watchOperands(ofSharded), team.group, options, {memory})) {}

  Arrays sharesOf(Arrays tensors, const std::string &suffix = "") const {
    for (const TensorInfo &info : single.module.parameters())
      if (const auto found = tensors.find(info.name + suffix); found != tensors.end())
        found->second = team.shardOf(found->second);
    return tensors;
  }

  void step(const Arrays &inputs) {
    Arrays want = sharesOf(single.step(inputs), ".grad"), got = sharded.step(sharesOf(inputs));
    for (const TensorInfo &info : single.module.parameters()) {
      const auto node = want.extract(info.name + ".grad");
      if (!node)
        continue;
      // The mean of equal f32 values rounds once for each rank, which may tip the last rounding.
      const Values own = got.extract(node.key()).mapped().values, &whole = node.mapped().values;
      const float unit = info.gradient == DType::F32 ? 0x1p-21F : 0x1p-7F;
      EXPECT_TRUE(std::ranges::equal(own, whole, [&](float a, float b) {
        return a == b ||
               std::abs(a - b) <=
                   (unit * std::abs(b)) + (info.gradient == DType::F16 ? 0x1p-24F : 0) ||
               (std::isnan(a) && std::isnan(b));
      })) << node.key();
    }
    EXPECT_TRUE(sameBits(got, want));
    EXPECT_TRUE(sameBits(sharded.state(), single.state()));
  }

  const Team &team;
  Operands ofSingle, ofSharded;
  Model single, sharded;
};

/// The weights grow and shrink from step to step, and each row and column has a size of its own.
Arrays inputsOf(const Module &module, unsigned step) {
  Arrays inputs = randomInputs(module, 9, step);
  for (const TensorInfo &info : module.parameters()) {
    Array &weight = inputs[info.name] = unevenArray(info.shape, step, info.dtype);
    for (float &value : weight.values)
      value = std::ldexp(value, static_cast<int>(step * 3 % 5) - 6);
  }
  return inputs;
}

TEST(Float8Parameters, TravelAsTheyAre) {
  const Module module = compileOnAll(R"(
    !x = tensor<?x136xbf16>
    !y = tensor<?x301xbf16>
    !q = tensor<301x136xf8E4M3FN>
    !w = tensor<301x136xbf16>
    func.func @stored(%x: !x {f8.name = "x"}) -> (!y {f8.name = "y"}) {
      %q = f8.param "w" {frozen} : !q
      %scales = f8.param "scales" {frozen} : tensor<3x2xf32>
      %w = f8.dequantize %q, %scales : (!q, tensor<3x2xf32>) -> !w
      %y = f8.linear %x, %w {recipe = #f8.recipe<blockwise>} : (!x, !w) -> !y
      return %y : !y
    })");
  const BlockCastResult weight = castReference(unevenArray({301, 136}, 1), {128, 128, false});
  onRanks({2, 5}, [&](const Team &team) {
    for (const bool keepWeights : {false, true}) {
      Twins twins(team, module, {.keepWeights = keepWeights});
      twins.step({{"x", randomArray({9, 136}, 2)},
                  {"w", weight.cast},
                  {"scales", weight.scales},
                  {"y.grad", randomArray({9, 301}, 3)}});
      EXPECT_TRUE(twins.ofSharded == twins.ofSingle);
      EXPECT_THAT(twins.sharded.wideGathers(), testing::IsEmpty());
    }
  });
}

struct Recipe {
  std::string name, text = name;
};

class Gather : public testing::TestWithParam<Recipe> {
protected:
  const Module module = compileOnAll(twoLinears(GetParam().text));
};

void expectTheSameOperands(const Team &team, const Module &module) {
  const bool hasCasts =
      std::ranges::any_of(artifactOf(module).targets.front().plan.buffers,
                          [](const auto &buffer) { return isFloat8(buffer.type); });
  Twins twins(team, module);
  for (const unsigned step : {0, 1, 2})
    twins.step(inputsOf(module, step));
  EXPECT_TRUE(twins.ofSharded == twins.ofSingle);
  EXPECT_EQ(twins.ofSingle.empty(), !hasCasts);
  EXPECT_THAT(twins.sharded.wideGathers(), IsEmpty());
}

TEST_P(Gather, BytesAndScalesAreThoseOfOneRank) {
  onRanks({1, 2, 3, 5}, [&](const Team &team) { expectTheSameOperands(team, module); });
}

TEST_P(Gather, SoAreThoseOfUnfusedCode) {
  const Module unfused = compileOnAll(twoLinears(GetParam().text), {.fuse = false});
  onRanks({3}, [&](const Team &team) { expectTheSameOperands(team, unfused); });
}

TEST_P(Gather, SoAreThoseOfShardsThatAreWholeBlocks) {
  const Module aligned = compileOnAll(twoLinears(GetParam().text, DType::F32, 512));
  onRanks({2, 4}, [&](const Team &team) { expectTheSameOperands(team, aligned); });
}

TEST_P(Gather, SoAreThoseOfTransposedWeights) {
  const Module stored = compileOnAll(withTransposedWeights(twoLinears(GetParam().text)));
  onRanks({3}, [&](const Team &team) { expectTheSameOperands(team, stored); });
}

TEST_P(Gather, ANanOnOneRankReachesAll) {
  onRanks({3}, [&](const Team &team) {
    Twins twins(team, module);
    for (const int row : {0, 101, 300}) {
      Arrays inputs = inputsOf(module, row);
      inputs["w1"].values[(row * 136) + 5] = NAN;
      twins.step(inputs);
    }
  });
}

TEST_P(Gather, CheckpointsAndKeptWeightsChangeNoBit) {
  onRanks({3}, [&](const Team &team) {
    for (const bool keepWeights : {false, true}) {
      Twins twins(team, module, {.keepWeights = keepWeights});
      Context &context = twins.sharded.context;
      unsigned step = 0;
      for (const Checkpoint policy : policies) {
        context.setMemoryOptions({policy});
        twins.step(inputsOf(module, step++));
      }
      // With a GPU's padding, two casts of the small weight may outweigh it.
      EXPECT_THAT(twins.sharded.wideGathers(), Each(Field(&WideGather::parameter, "w2")));
    }
  });
}

TEST_P(Gather, NorDoBudgetsThatDifferBetweenRanks) {
  onRanks({3}, [&](const Team &team) {
    runtime::ShardedPlan plan(artifactOf(module).targets.front().plan, team.rank, team.size, {});
    const runtime::DryRun dryRun(plan, {9}, {.budget = 0});
    const std::size_t budget = team.rank == 0 ? SIZE_MAX : dryRun.frontier().back().bytes;
    Twins twins(team, module, {}, {.budget = budget});
    for (const unsigned step : {0, 1})
      twins.step(inputsOf(module, step));
    EXPECT_LE(twins.sharded.context.memoryUse().peakBytes, budget);
  });
}

INSTANTIATE_TEST_SUITE_P(
    , Gather,
    testing::Values(Recipe{"tensorwise"}, Recipe{"delayed"}, Recipe{"rowwise"},
                    Recipe{"rowwise_with_gw_hp"}, Recipe{"blockwise"}, Recipe{"mxfp8"},
                    Recipe{"none"},
                    Recipe{"static", "tensorwise, weight = <scaling = static, scale = 3.0>"},
                    Recipe{"two_histories",
                           "delayed, weight_for_grad_input = <history = 2, margin = 1>"},
                    Recipe{"tall_blocks", "blockwise, weight = <granularity = block1x128>"}),
    [](const auto &info) { return info.param.name; });

TEST(Shards, OfBF16AndF16AreCastAsOnOneRank) {
  for (const auto &[recipe, type] :
       {std::pair{"blockwise", DType::BF16}, {"rowwise", DType::F16}}) {
    const Module module = compileOnAll(twoLinears(recipe, type));
    onRanks({3}, [&](const Team &team) { expectTheSameOperands(team, module); });
  }
}

TEST(Shards, AreConsecutiveAndMayBeShortOrEmpty) {
  onRanks({5}, [&](const Team &team) {
    const Shard rows = team.group.shardOf({16, 3}), scalar = team.group.shardOf({});
    EXPECT_EQ(rows.first, 4 * team.rank);
    EXPECT_EQ(rows.shape, Shape({team.rank < 4 ? 4 : 0, 3}));
    EXPECT_EQ(scalar.shape, Shape({team.rank == 0 ? 1 : 0}));
  });
}

TEST(Shards, RandomModelsRunAsOnOneRank) {
  for (unsigned seed = 0; seed < randomGraphCount(); ++seed) {
    SCOPED_TRACE(seed);
    const Module module = compileOnAll(randomGraph(seed));
    onRanks({3}, [&](const Team &team) {
      Twins twins(team, module);
      for (const Checkpoint policy : {Checkpoint::None, Checkpoint::Full}) {
        twins.sharded.context.setMemoryOptions({policy});
        twins.step(randomInputs(module, 5, seed + static_cast<unsigned>(policy)));
      }
    });
  }
}

TEST(Shards, AWideGatherSaysWhy) {
  auto expectWide = [](const std::string &text, bool keepWeights, const std::string &reason) {
    const Module module = compileOnAll(text);
    onRanks({2}, [&](const Team &team) {
      Twins twins(team, module, {.keepWeights = keepWeights});
      twins.step(randomInputs(module, 9, 0));
      EXPECT_THAT(twins.sharded.wideGathers(),
                  ElementsAre(AllOf(Field(&WideGather::parameter, "w"),
                                    Field(&WideGather::reason, HasSubstr(reason)))));
    });
  };
  expectWide(linearText(32, 32, "rowwise"), /*keepWeights=*/true, "bytes a step, against 2048");
  expectWide(linearText(32, 32, "delayed, gemm_grad_input = <high_precision = true>"), false,
             "also reads it as it is");
  expectWide(R"(
    !x = tensor<?x32xbf16>
    !w = tensor<32x32xbf16>
    func.func @positive(%x: !x) -> !x {
      %w = f8.param "w" : !w
      %p = f8.relu %w : !w
      %y = f8.linear %x, %p : (!x, !w) -> !x
      return %y : !x
    })",
             false, "not itself the weight");
}

TEST(Shards, MayBeStridedAndMisaligned) {
  const Module module = compileOnAll(twoLinears("blockwise"));
  onRanks({3}, [&](const Team &team) {
    Twins twins(team, module);
    const Arrays inputs = twins.sharesOf(inputsOf(module, 0));
    const Arrays want = twins.sharded.step(inputs);

    const Device device = testDevice();
    std::map<std::string, Tensor> packed, spread;
    // By columns, from the second element on.
    auto awkward = [&](const std::string &name, const Array &array) {
      const Tensor &plain = packed.emplace(name, toDevice(device, DType::F32, array)).first->second;
      TensorView view =
          spread.emplace(name, Tensor(device, DType::F32, {array.shape.elements() + 1}))
              .first->second;
      view = {static_cast<float *>(view.data) + 1,
              view.dtype,
              array.shape,
              view.device,
              {1, array.shape[0]}};
      backendOf(device).copy(
          view, {plain.view().data, view.dtype, view.shape, {}, packedStrides(view.shape)},
          nullptr);
      return view;
    };
    std::vector<Parameter> parameters;
    for (const std::string name : {"w1", "w2"})
      parameters.push_back(
          {name,
           awkward(name, inputs.at(name)),
           {awkward(name + ".grad", want.at(name + ".grad")), /*accumulate=*/true}});
    Context context(device, team.group);
    Layer layer(context, "layer", module, parameters);
    const Tensor x = toDevice(device, DType::BF16, inputs.at("x")),
                 dy = toDevice(device, DType::BF16, inputs.at("y.grad")),
                 y(device, DType::BF16, dy.view().shape),
                 again(device, DType::BF16, dy.view().shape);
    Tape tape = layer.forward({x}, {y});
    layer.rebuild(tape, {again});
    layer.backward(std::move(tape), {dy}, {});
    context.finishGradients();
    EXPECT_TRUE(sameBits(y.read(), want.at("y").values));
    EXPECT_TRUE(sameBits(again.read(), want.at("y").values));
    for (const Parameter &parameter : parameters) {
      const Tensor &sum = packed.at(parameter.name + ".grad");
      const TensorView &view = parameter.gradient.view;
      backendOf(device).copy(
          {sum.view().data, view.dtype, view.shape, {}, packedStrides(view.shape)}, view, nullptr);
      Values doubled = want.at(parameter.name + ".grad").values;
      std::ranges::transform(doubled, doubled, doubled.begin(), std::plus());
      EXPECT_TRUE(sameBits(sum.read(), doubled));
    }
  });
}

} // namespace
} // namespace f8c::test
