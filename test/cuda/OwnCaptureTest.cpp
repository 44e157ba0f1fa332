/// What may and may not happen while `f8c::Graph` captures its step.

#include "test/support/CudaCaller.h"
#include "test/support/Trainer.h"

#include <thread>

namespace f8c::test {
namespace {

class OwnCapture : public CudaCaller {
protected:
  Trainer plain, trainer;
};

TEST_F(OwnCapture, AnotherThreadMayFreeMemoryMeanwhile) {
  std::vector<Tensor> spares;
  Graph graph(trainer.context, [&](Stream given) {
    std::thread([&] { spares.pop_back(); }).join();
    trainer.step(given);
  });
  const Device another = Device::cuda();
  for (int i = 0; i < 4; ++i) {
    spares.emplace_back(another, DType::F32, Shape{4});
    plain.load(i);
    plain.step();
    trainer.load(i);
    graph.run();
  }
  EXPECT_EQ(spares.size(), 1) << "the last run is a replay";
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

TEST_F(OwnCapture, NamesAStepThatCannotBeCaptured) {
  const Handle<CUstream> owner = newStream();
  CUstream stream = owner.get();
  std::function<void(Stream)> step;
  Graph graph(trainer.context, [&](Stream given) { step(given); });
  step = [&](Stream given) { trainer.step(given); };
  trainer.load(0);
  graph.run({stream});
  graph.run({stream});

  step = [&](Stream) { trainer.step(stream); };
  EXPECT_THAT([&] { graph.run({stream}); },
              failsWith("must go on the stream that the step is given"));
  step = [](Stream given) { cuStreamSynchronize(static_cast<CUstream>(given)); };
  EXPECT_THAT([&] { graph.run({stream}); }, failsWith("must not allocate, free or wait"));

  step = [&](Stream given) { trainer.step(given); };
  graph.run({stream});
  plain.load(0);
  for (int i = 0; i < 3; ++i)
    plain.step();
  EXPECT_TRUE(sameBits(trainer.outcome(), plain.outcome()));
}

} // namespace
} // namespace f8c::test
