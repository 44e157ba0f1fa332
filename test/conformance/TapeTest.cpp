/// No later call changes what a tape's backward call computes.

#include "test/support/Checkpointing.h"
#include "test/support/Squares.h"

namespace f8c::test {
namespace {

using testing::Each;
using Tapes = Squares;

TEST_F(Tapes, EachKeepsTheWeightsOfItsOwnForwardCall) {
  for (const bool reserves : {false, true}) {
    if (reserves)
      layer.reserve({.tokens = rows, .tapes = 3});
    std::vector<Tape> tapes;
    for (const float weight : {1, 3, 5}) {
      w.write(Values(width * width, weight));
      tapes.push_back(layer.forward({x}, {y}));
      layer.infer({x}, {y});
    }
    for (const int index : {1, 0, 2}) {
      layer.backward(std::move(tapes[index]), {dy}, {dx});
      EXPECT_THAT(dx.read(), Each(2 * width * (1 + (2 * index))));
    }
  }
}

TEST_F(Tapes, OneThatReadsAParameterIsNotGivenThatOfALaterForwardCall) {
  const Tensor newer = filled(3, {width, width}), moved = filled(1, {width, width});
  layer.setCheckpoint(Checkpoint::Full);
  Tape early = layer.forward({x}, {y});
  layer.bind({"w", newer, dw});
  Tape late = layer.forward({x}, {y});
  EXPECT_THAT([&] { layer.backward(std::move(early), {dy}, {dx}); },
              failsWith("'w', which was rebound for a later forward call"));
  layer.backward(std::move(late), {dy}, {dx});
  EXPECT_THAT(dx.read(), Each(6 * width));
  layer.bind({"w", moved, dw});
  layer.backward(std::move(early), {dy}, {dx});
  EXPECT_THAT(dx.read(), Each(2 * width));
}

TEST_F(Tapes, AGraphsReplayIsRefusedAsItsCallsWouldBe) {
  Graph graph(context, [&](Stream stream) { layer.infer({x}, {y}, {.stream = stream}); });
  for (int run = 0; run < 4; ++run)
    graph.run();
  {
    const Tape tape = layer.forward({y}, {dx});
    EXPECT_THAT([&] { graph.run(); }, failsWith("which a live tape"));
  }
  EXPECT_NO_THROW(graph.run());
}

TEST_F(Tapes, ACallThatWritesOverItsOwnTensorsIsRefused) {
  EXPECT_THAT([&] { (void)layer.forward({x}, {x}); },
              failsWith("result 'y' overlaps argument 'x'"));
  EXPECT_THAT([&] { layer.infer({x}, {slice(w, 0, 1, rows)}); }, failsWith("parameter 'w'"));
  TensorView repeated = y;
  repeated.strides = {0, 1};
  EXPECT_THAT([&] { layer.infer({x}, {repeated}); }, failsWith("memory of its own"));
  Tape tape = layer.forward({x}, {y});
  for (const TensorView &taken : {x.view(), dy.view(), slice(dw, 0, 0, rows)})
    EXPECT_THAT([&] { layer.backward(std::move(tape), {dy}, {taken}); }, failsWith("overlaps"));
  layer.backward(std::move(tape), {dy}, {dx});
  EXPECT_THAT(dx.read(), Each(2 * width));
}

TEST_F(Tapes, NoCallOfAnyLayerWritesOverWhatOneBorrows) {
  Context elsewhere(testDevice());
  const Tensor input = filled(2);
  for (Context *home : {&context, &elsewhere}) {
    Layer other(*home, "other", module, {{"w", w}});
    Tape tape = layer.forward({x}, {y}), own = other.forward({input}, {y});
    const auto refused = failsWith("argument 'x', which a live tape of layer 'first' reads");
    EXPECT_THAT([&] { (void)other.forward({input}, {x}); }, refused);
    EXPECT_THAT([&] { other.infer({slice(input, 0, 0, 1)}, {slice(x, 0, rows - 1, 1)}); }, refused);
    EXPECT_THAT([&] { other.rebuild(own, {x}); }, refused);
    EXPECT_THAT([&] { other.backward(std::move(own), {dy}, {x}); }, refused);
    layer.backward(std::move(tape), {dy}, {dx});
    EXPECT_THAT(dx.read(), Each(2 * width));
  }
}

TEST_F(Tapes, AParameterIsProtectedWhereverItIsBoundIfBackwardReadsIt) {
  const Tensor moved = filled(1, {width, width}), unrelated = filled(1, {width, width});
  Layer writer(context, "writer", module, {{"w", unrelated}});
  auto writing = [&](const Tensor &weight) {
    return [&] { writer.infer({x}, {slice(weight, 0, 0, rows)}); };
  };
  layer.setCheckpoint(Checkpoint::Full);
  const Tape tape = layer.forward({x}, {y});
  EXPECT_THAT(writing(w), failsWith("parameter 'w', which a live tape"));
  layer.bind({"w", moved, dw});
  EXPECT_THAT(writing(moved), failsWith("parameter 'w', which a live tape"));
  EXPECT_NO_THROW(writing(w)());
}

TEST_F(Tapes, MemoryIsFreeOnceNoUsableTapeReadsIt) {
  const Tensor input = filled(1);
  auto overwrite = [&] { layer.infer({input}, {x}); };
  auto expectFreedBy = [&](const std::function<void(std::optional<Layer> &, Tape &)> &release) {
    std::optional<Layer> reader(std::in_place, context, "reader", module,
                                List<Parameter>{{"w", w}});
    Tape tape = reader->forward({x}, {y});
    EXPECT_THAT(overwrite, failsWith("a live tape of layer 'reader'"));
    release(reader, tape);
    EXPECT_NO_THROW(overwrite());
  };
  expectFreedBy([&](auto &reader, Tape &tape) { reader->backward(std::move(tape), {dy}, {dx}); });
  expectFreedBy([](auto &, Tape &tape) { tape = {}; });
  expectFreedBy([](auto &, Tape &tape) { tape.dropArgument(0); });
  expectFreedBy([&](auto &, Tape &tape) { tape.supplyArgument(0, input); });
  expectFreedBy([](auto &reader, Tape &) { reader.reset(); });
  expectFreedBy([&](auto &, Tape &) { context.endStep(); });
}

TEST_F(Tapes, ColumnsOfOneMatrixDoNotOverlap) {
  const Tensor both = filled(1, {rows, 2 * width});
  const TensorView left = slice(both, 1, 0, width);
  Tape tape = layer.forward({left}, {slice(both, 1, width, width)});
  EXPECT_THAT([&] { layer.infer({x}, {slice(both, 1, width - 1, width)}); }, failsWith("overlaps"));
  layer.backward(std::move(tape), {dy}, {dx});
  EXPECT_THAT(dx.read(), Each(2 * width));
}

} // namespace
} // namespace f8c::test
