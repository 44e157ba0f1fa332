/// `ContextOptions::keepCasts`.

#include "runtime/hal/Trace.h"
#include "test/support/Checkpointing.h"
#include "test/support/RandomGraph.h"
#include "test/support/Trainer.h"

namespace f8c::test {
namespace {

/// What the casts and amaxes of `work` read and write.
std::size_t bytesMovedBy(const Device &device, const std::function<void()> &work) {
  std::size_t bytes = 0;
  for (const runtime::Trace::Span &span : runtime::Trace(backendOf(device)).record(work))
    bytes +=
        span.name.find("cast") == std::string::npos && span.name.find("amax") == std::string::npos
            ? 0
            : span.cost.bytes;
  return bytes;
}

/// A layer whose parameters stay in place, so that only its context decides what is cast again.
class Bound {
public:
  Bound(const Module &module, const ContextOptions &options)
      : module(module), context(device, options) {
    for (const TensorInfo &info : module.parameters())
      parameters.push_back(
          {info.name, make(info.name, info.dtype, info.shape),
           info.gradient ? make(info.name + ".grad", *info.gradient, info.shape) : TensorView()});
    layer = std::make_unique<Layer>(context, "layer", module, parameters);
  }

  void setParameters(const Arrays &inputs, bool frozenToo = true) {
    for (const TensorInfo &info : module.parameters())
      if (info.gradient || frozenToo)
        tensors.at(info.name).write(inputs.at(info.name).values);
  }

  /// Returns the results and the scaling state, and after training the gradients.
  Arrays run(const Arrays &inputs, bool trains) {
    std::vector<TensorView> arguments, results, incoming;
    std::vector<Gradient> outgoing;
    std::vector<Shape> shapes;
    auto upload = [&](const std::string &name, DType type) {
      return tensors.insert_or_assign(name, toDevice(device, type, inputs.at(name)))
          .first->second.view();
    };
    for (const TensorInfo &info : module.arguments()) {
      shapes.push_back(arguments.emplace_back(upload(info.name, info.dtype)).shape);
      outgoing.emplace_back(info.gradient ? make(info.name + ".grad", *info.gradient, shapes.back())
                                          : TensorView());
    }
    for (const TensorInfo &info : module.results()) {
      results.push_back(make(info.name, info.dtype, module.resultShapes(shapes)[results.size()]));
      incoming.push_back(info.gradient ? upload(info.name + ".grad", *info.gradient)
                                       : TensorView());
    }
    bytesMoved = bytesMovedBy(device, [&] {
      if (trains)
        layer->backward(layer->forward(arguments, results), incoming, outgoing);
      else
        layer->infer(arguments, results);
    });
    Arrays all = stateOf(context);
    for (const auto &[name, tensor] : tensors)
      if (trains || !name.ends_with(".grad"))
        all[name] = {tensor.shape(), tensor.read()};
    return all;
  }

  const Module module;
  const Device device = watchedDevice();
  Context context;
  std::vector<Parameter> parameters;
  std::unique_ptr<Layer> layer;
  std::size_t bytesMoved = 0;

private:
  TensorView make(const std::string &name, DType type, const Shape &shape) {
    return tensors.insert_or_assign(name, Tensor(device, type, shape)).first->second;
  }

  std::map<std::string, Tensor> tensors;
};

/// Each step has other weights, and has inference before, between or after its micro-batches.
void expectNoBitChanges(const Module &module, std::int64_t rows) {
  Bound plain(module, {}), keeping(module, {.keepCasts = true});
  for (unsigned step = 0; step < policies.size(); ++step) {
    keeping.context.setMemoryOptions({policies.at(step)});
    const Arrays weights = randomInputs(module, rows, step, step % 2 == 0 ? 1.0F : 0.2F);
    for (Bound *bound : {&plain, &keeping})
      bound->setParameters(weights, /*frozenToo=*/step == 0);
    for (unsigned call = 0; call < 3; ++call) {
      const Arrays inputs = randomInputs(module, rows + call, 10 + (3 * step) + call);
      ASSERT_TRUE(sameBits(keeping.run(inputs, call != step), plain.run(inputs, call != step)))
          << "call " << call << " of step " << step;
    }
    plain.context.endStep();
    keeping.context.endStep();
  }
}

class KeptCastsOf : public testing::TestWithParam<std::string> {
protected:
  static constexpr std::int64_t size = 160, weightBytes = size * size * 2;
  const Module module = compileForDevice(linearText(size, size, GetParam()));
};

TEST_P(KeptCastsOf, ChangeNoBit) { expectNoBitChanges(module, 17); }

TEST_P(KeptCastsOf, SpareLaterCallsTheWeightUnderEveryPolicy) {
  const Arrays inputs = linearInputs(1, size, size);
  for (const Checkpoint policy : policies) {
    Bound bound(module, {.memory = {policy}, .keepCasts = true});
    bound.setParameters(inputs);
    for (const bool trains : {false, true}) {
      bound.run(inputs, trains);
      EXPECT_GE(bound.bytesMoved, weightBytes);
      bound.run(inputs, trains);
      EXPECT_LT(bound.bytesMoved, weightBytes);
      bound.context.endStep();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, KeptCastsOf,
                         testing::Values("tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp",
                                         "blockwise", "mxfp8"),
                         [](const auto &test) { return test.param; });

TEST(KeptCasts, ChangeNoBitOfARandomModel) {
  for (unsigned seed = 0; seed < randomGraphCount(); ++seed) {
    SCOPED_TRACE(seed);
    expectNoBitChanges(compileForDevice(randomGraph(seed)), 5);
  }
}

Module frozenLinear(const std::string &recipe) {
  std::string text = linearText(160, 160, recipe);
  return compileForDevice(text.insert(text.find(R"("w")") + 3, " {frozen}"));
}

TEST(KeptCasts, OfAFrozenWeightLastUntilItIsReboundOrForgotten) {
  Bound bound(frozenLinear("rowwise_with_gw_hp"), {.keepCasts = true});
  unsigned seed = 0;
  auto expectCastOnce = [&] {
    const Arrays inputs = linearInputs(1, 160, 160, ++seed);
    bound.setParameters(inputs);
    const Values want = Model(bound.module).step(inputs)["x.grad"].values;
    for (int step = 0; step < 3; ++step) {
      EXPECT_TRUE(sameBits(bound.run(inputs, true)["x.grad"].values, want));
      EXPECT_EQ(bound.bytesMoved >= std::size_t{160} * 160, step == 0);
      bound.context.endStep();
      bound.layer->bind(bound.parameters.back());
    }
  };
  expectCastOnce();
  bound.layer->bind(bound.parameters.front());
  expectCastOnce();
  bound.context.forgetWeights();
  expectCastOnce();
}

TEST(KeptCasts, OfAFrozenWeightGoOnWithItsHistory) {
  expectNoBitChanges(frozenLinear("delayed"), 17);
}

TEST(KeptCasts, OfALiveTapeSurviveCallsOnOtherWeights) {
  Trainer plain;
  auto backward = [](Trainer &trainer, Tape tape) {
    trainer.batches[0].gradients[1].write(randomArray({Trainer::rows, Trainer::width}, 1).values);
    trainer.backward(0, 0, std::move(tape), nullptr);
    return Arrays{{"dx", {{}, trainer.batches[0].gradients[0].read()}},
                  {"dw", {{}, trainer.weights[0].dw.read()}}};
  };
  plain.load(0);
  const Arrays want = backward(plain, plain.forward(0, 0, nullptr));
  for (const bool keepCasts : {false, true})
    for (const Checkpoint policy : policies) {
      Trainer trainer({.memory = {policy}, .keepCasts = keepCasts});
      trainer.load(0);
      Layer &layer = trainer.layers[0];
      Tape tape = trainer.forward(0, 0, nullptr);
      layer.bind({"w", trainer.weights[1].w});
      layer.infer({trainer.batches[1].values[0]}, {trainer.batches[1].values[1]});
      const Tape other = trainer.forward(0, 1, nullptr);
      layer.bind(trainer.parametersOf(0).front());
      EXPECT_TRUE(sameBits(backward(trainer, std::move(tape)), want));
    }
}

TEST(KeptCasts, OutlastARebindingOfTheGradient) {
  Bound bound(compileForDevice(linearText(160, 160)), {.keepCasts = true});
  const Arrays inputs = linearInputs(1, 160, 160);
  bound.setParameters(inputs);
  const Values want = bound.run(inputs, true)["w.grad"].values;
  const Tensor other(bound.device, DType::BF16, {160, 160});
  bound.layer->bindGradient("w", other);
  bound.run(inputs, true);
  EXPECT_EQ(other.read(), want);
  EXPECT_LT(bound.bytesMoved, 160 * 160);
  EXPECT_THAT([&] { bound.layer->bindGradient("b", other); }, failsWith("to have shape [160]"));
}

TEST(KeptCasts, LeaveOutWhatDependsOnTheTokenCount) {
  const Module module = compileForDevice(R"(
    !x = tensor<?x16xbf16>
    func.func @f(%x: !x) -> !x {
      %p = f8.param "p" : tensor<16xbf16>
      %w = f8.param "w" : tensor<16x16xbf16>
      %spread = f8.broadcast %p, %x : (tensor<16xbf16>, !x) -> !x
      %y = f8.linear %spread, %w : (!x, tensor<16x16xbf16>) -> !x
      return %y : !x
    })");
  expectNoBitChanges(module, 0);
}

TEST(KeptCasts, OfInferenceArePlannedForAndMakeWay) {
  Bound bound(compileForDevice(linearText(160, 160)), {.keepCasts = true});
  const Arrays inputs = linearInputs(8, 160, 160);
  bound.setParameters(inputs);
  const Arrays want = bound.run(inputs, false);
  for (const std::function<void()> &call : std::initializer_list<std::function<void()>>{
           [&] { EXPECT_TRUE(sameBits(bound.run(inputs, false), want)); },
           [&] { bound.layer->reserve({.tokens = 8, .tapes = 0}); }}) {
    bound.context.setMemoryOptions({.budget = 1000});
    EXPECT_LE(bound.context.memoryUse().bytes, 1000);
    bound.context.setMemoryOptions({.budget = smallestBudgetOf(call)});
    call();
  }
}

TEST(KeptCasts, FollowStateThatIsLoaded) {
  Trainer plain, keeping({.keepCasts = true}), earlier;
  earlier.load(9);
  earlier.step();
  for (Trainer *trainer : {&plain, &keeping}) {
    trainer->load(0);
    static_cast<void>(trainer->forward(0, 0, nullptr));
    trainer->context.loadStateFromBytes(earlier.context.saveStateToBytes());
    trainer->step();
  }
  EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome()));
}

TEST(KeptCasts, AreMadeAnewByEachRunOfAGraph) {
  Trainer plain, keeping({.keepCasts = true});
  auto microBatch = [](Trainer &trainer, Stream stream) {
    trainer.backward(0, 0, trainer.forward(0, 0, stream), stream);
  };
  for (Trainer *trainer : {&plain, &keeping})
    trainer->batches[0].gradients[1].write(randomArray({Trainer::rows, Trainer::width}, 1).values);
  // It is captured inside a step, when the casts are there, and replayed at the start of one.
  Graph graph(keeping.context, [&](Stream stream) { microBatch(keeping, stream); });
  for (unsigned number = 0; number < 3; ++number) {
    plain.load(number);
    keeping.load(number);
    for (int batch = 0; batch < (number == 0 ? 4 : 1); ++batch) {
      microBatch(plain, nullptr);
      graph.run();
    }
    EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome())) << number;
    plain.step();
    keeping.step();
    EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome())) << number;
  }
}

TEST(KeptCasts, CountAgainstABudget) {
  Trainer plain, keeping({.keepCasts = true});
  plain.load(0);
  keeping.load(0);
  keeping.context.setMemoryOptions({.budget = 1});
  const std::size_t smallest = smallestBudgetOf([&] { keeping.step(); });
  plain.context.setMemoryOptions({.budget = 1});
  EXPECT_GT(smallest, smallestBudgetOf([&] { plain.step(); }));
  plain.context.setMemoryOptions({});
  keeping.context.setMemoryOptions({.budget = smallest});
  plain.step();
  keeping.step();
  EXPECT_TRUE(sameBits(keeping.outcome(), plain.outcome()));
  EXPECT_LE(keeping.context.memoryUse().peakBytes, smallest);
}

} // namespace
} // namespace f8c::test
