#include "test/support/LinearLayer.h"

#include <future>
#include <thread>

namespace f8c::test {
namespace {

using Threads = LinearLayer;

/// Makes a layer, trains it on changing token counts, and destroys it.
Values train(Context &context, const Module &module, unsigned seed) {
  constexpr std::int64_t m = 20, k = 24, n = 16;
  std::map<std::string, Tensor> in;
  for (const auto &[name, array] : linearInputs(m, k, n, seed))
    in.emplace(name, toDevice(testDevice(), DType::BF16, array));
  const Tensor y(testDevice(), DType::BF16, {m, n}), dw(testDevice(), DType::BF16, {n, k});
  Layer layer(context, std::to_string(seed), module, {{"w", in.at("w"), dw}, {"b", in.at("b")}});
  for (std::int64_t rows = 1; rows <= m; ++rows) {
    auto first = [&](const Tensor &tensor) { return slice(tensor, 0, 0, rows); };
    static_cast<void>(layer.forward({first(in.at("x"))}, {first(y)}));
    layer.infer({first(in.at("x"))}, {first(y)});
    layer.backward(layer.forward({first(in.at("x"))}, {first(y)}), {first(in.at("y.grad"))}, {},
                   {.accumulate = rows > 1});
  }
  return dw.read();
}

TEST_F(Threads, MakeTrainAndDestroyLayersOfOneContextAtOnce) {
  constexpr unsigned threads = 3, rounds = 2;
  std::array<Values, threads * rounds> alone;
  for (unsigned seed = 0; seed < threads * rounds; ++seed)
    alone[seed] = train(context, module, seed);
  for (const ContextOptions &options :
       {ContextOptions(), {.keepCasts = true}, {.memory = {.budget = 1 << 30}}}) {
    Context shared(testDevice(), options);
    std::array<std::jthread, threads> running;
    for (unsigned thread = 0; thread < threads; ++thread)
      running[thread] = std::jthread([&, thread] {
        for (unsigned seed = thread * rounds; seed < (thread + 1) * rounds; ++seed)
          EXPECT_TRUE(sameBits(train(shared, module, seed), alone[seed])) << seed;
      });
  }
}

TEST_F(Threads, ALayerRunsWhileAnotherIsInItsGemmButRefusesASecondCall) {
  Layer other(context, "other", module, parameters());
  const Tensor otherY = blank({m, n});
  std::future<void> meanwhile;
  counts->onGemm = [&, isFirst = true](auto &&...) mutable {
    if (!std::exchange(isFirst, false))
      return;
    meanwhile = std::async(std::launch::async, [&] {
      other.infer({x}, {otherY});
      EXPECT_THAT([&] { layer.infer({x}, {y}); },
                  failsWith("layer 'layer': it is in another call"));
    });
    EXPECT_EQ(meanwhile.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  };
  layer.infer({x}, {y});
  meanwhile.get();
  EXPECT_EQ(y.read(), expected["y"].values);
  EXPECT_EQ(otherY.read(), expected["y"].values);
}

} // namespace
} // namespace f8c::test
