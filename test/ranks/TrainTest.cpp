/// Each rank has rows of its own.

#include "test/ranks/Net.h"

namespace f8c::test {
namespace {

const std::string staticActivations = "delayed, input = <scaling = static, scale = 32.0>, "
                                      "grad_output = <scaling = static, scale = 1024.0>";

Array batchOf(unsigned seed, DType type = DType::BF16, std::int64_t samples = 8) {
  return randomArray({samples, 8, 32}, seed, 1, type);
}

Values pooled(const Arrays &arrays) {
  Values all;
  for (const auto &[name, array] : arrays)
    all.insert(all.end(), array.values.begin(), array.values.end());
  return all;
}

struct Outcome {
  /// The output of each step, and each parameter after the last.
  Arrays tensors;
  Values updates;
};

Outcome trainTwoSteps(const Team &team, const Module &module, unsigned seed) {
  Net net(&team, module, {.seed = seed});
  const Values before = pooled(net.parameters());
  Arrays outputs;
  for (const unsigned step : {0, 1})
    outputs[fmt::format("y{}", step)].values =
        net.step(batchOf((seed * 4) + step), batchOf((seed * 4) + step + 2), 0.01F);
  Outcome outcome{net.parameters(), {}};
  std::ranges::transform(pooled(outcome.tensors), before, std::back_inserter(outcome.updates),
                         std::minus());
  outcome.tensors.merge(outputs);
  return outcome;
}

void expectCloseToBF16(const Team &team, const std::string &title, const Module &module,
                       const std::vector<Outcome> &inBF16) {
  SCOPED_TRACE(title);
  std::vector<double> worst, updates;
  for (unsigned seed = 0; seed < inBF16.size(); ++seed) {
    const Outcome got = trainTwoSteps(team, module, seed);
    worst.push_back(HUGE_VAL);
    for (const auto &[name, array] : inBF16[seed].tensors)
      worst.back() = std::min(worst.back(), sqnr(got.tensors.at(name).values, array.values));
    updates.push_back(sqnr(got.updates, inBF16[seed].updates));
  }
  std::ranges::sort(worst);
  const double median = (worst[4] + worst[5]) / 2;
  EXPECT_GT(median, 15);
  EXPECT_GT(worst.front(), 12);
  EXPECT_GT(std::ranges::min(updates), 8);
  EXPECT_LT(median, 60) << "it is not float8";
  if (team.rank == 0)
    fmt::print("{}, {} ranks: median {:.1f} dB, least {:.1f}, updates {:.1f}\n", title, team.size,
               median, worst.front(), std::ranges::min(updates));
}

TEST(Train, Float8FollowsBF16) {
  const Module wide = compileOnAll(reluText(32, "none"));
  std::map<std::string, Module> modules;
  for (const char *scaling : {"dynamic", "delayed"})
    for (const bool fuse : {true, false})
      modules.emplace(
          fmt::format("{} weights, {}", scaling, fuse ? "fused" : "unfused"),
          compileOnAll(reluText(32, fmt::format("tensorwise, weight = <scaling = {}>", scaling)),
                       {.fuse = fuse}));
  onRanks({2, 4}, [&](const Team &team) {
    std::vector<Outcome> inBF16(10);
    for (unsigned seed = 0; seed < inBF16.size(); ++seed)
      inBF16[seed] = trainTwoSteps(team, wide, seed);
    for (const auto &[title, module] : modules)
      expectCloseToBF16(team, title, module, inBF16);
  });
}

class TrainInF32 : public testing::Test {
protected:
  static Array f32Batch(unsigned seed, std::int64_t samples = 8) {
    return batchOf(seed, DType::F32, samples);
  }

  /// One rank's forward and backward pass over all rows. Returns the output.
  ///
  /// The float8 GEMMs of sm_89 and sm_90 keep too few bits for a sum over rows to be the same to
  /// 100 dB however it is split. There it takes the ranks' shares as micro-batches.
  static Values runAlone(Net &net, const Array &x, const Array &dy, int ranks, bool accumulate) {
    const std::string target = testDevice().target();
    const int parts = target == "sm_89" || target == "sm_90" ? ranks : 1;
    Values y;
    for (int part = 0; part < parts; ++part) {
      std::ranges::copy(net.forward(shardOf(x, part, parts)), std::back_inserter(y));
      net.backward(shardOf(dy, part, parts),
                   {.accumulate = accumulate || part > 0, .reduce = false});
    }
    return y;
  }

  const Module module = compileOnAll(reluText(32, staticActivations, DType::F32));
};

TEST_F(TrainInF32, RanksEqualOneRankTo100Decibels) {
  // Six samples leave the last of 4 ranks, and two of 5, with none.
  onRanks({2, 3, 4, 5}, [&](const Team &team) {
    Net net(&team, module, {.sharding = {Reduction::Sum}}), single(nullptr, module);
    for (const unsigned step : {0, 1}) {
      const Array x = f32Batch(step, 8 - (2 * step)), dy = f32Batch(step + 9, 8 - (2 * step));
      const Values y = runAlone(single, x, dy, team.size, /*accumulate=*/false);
      single.endStep(0.01F);
      EXPECT_GT(sqnr(net.step(x, dy, 0.01F), y), 100);
      for (const auto collect : {&Net::gradients, &Net::parameters})
        for (const Arrays want = (single.*collect)(); const auto &[name, got] : (net.*collect)())
          EXPECT_GT(sqnr(got.values, want.at(name).values), 100) << name;
    }
  });
}

TEST_F(TrainInF32, AMeanDividesTheSumAndBF16RoundsIt) {
  onRanks({4}, [&](const Team &team) {
    auto gradients = [&](const ShardingOptions &options) {
      Net net(&team, module, {.sharding = options});
      net.step(f32Batch(0), f32Batch(1));
      return pooled(net.gradients());
    };
    Values quarter = gradients({Reduction::Sum});
    for (float &value : quarter)
      value /= 4;
    EXPECT_TRUE(sameBits(gradients({}), quarter));
    // Each of up to 7 roundings is within 2^-8.
    EXPECT_THAT(sqnr(gradients({.reduceType = DType::BF16}), quarter),
                testing::AllOf(testing::Gt(42), testing::Lt(70)));
  });
}

TEST_F(TrainInF32, MicroBatchesMayPutOffTheReduction) {
  onRanks({3}, [&](const Team &team) {
    auto accumulate = [&](Net &net, std::array<bool, 3> reduces, bool addsToOld) {
      const Traffic before = Traffic::now();
      for (unsigned batch = 0; batch < 3; ++batch) {
        net.forward(team.shardOf(f32Batch(batch)));
        net.backward(team.shardOf(f32Batch(batch + 5)),
                     {.accumulate = addsToOld || batch > 0, .reduce = reduces.at(batch)});
      }
      net.endStep();
      return (Traffic::now() - before).reductions;
    };
    for (const bool addsToOld : {false, true}) {
      Net single(nullptr, module);
      for (unsigned batch = 0; batch < 3; ++batch)
        runAlone(single, f32Batch(batch), f32Batch(batch + 5), team.size, addsToOld || batch > 0);
      for (const auto &[reduces, rounds] : {std::pair{std::array{true, true, true}, 3},
                                            {{false, false, true}, 1},
                                            {{false, false, false}, 1},
                                            {{false, true, false}, 2}}) {
        Net net(&team, module, {.sharding = {.reduction = Reduction::Sum, .wholeGradients = true}});
        EXPECT_EQ(accumulate(net, reduces, addsToOld), rounds * 4);
        EXPECT_GT(sqnr(pooled(net.gradients()), pooled(single.gradients())), 100);
      }
    }
  });
}

TEST(Train, PutOffBF16GradientsAddUpInF32) {
  const Module module = compileOnAll(reluText(32, "tensorwise, weight = <scaling = dynamic>"));
  onRanks({2}, [&](const Team &team) {
    Net once(&team, module), often(&team, module, {.sharding = {.wholeGradients = true}});
    once.step(batchOf(0), batchOf(1));
    // Sums of up to 8 equal terms would round in bf16.
    for (int batch = 0; batch < 8; ++batch) {
      often.forward(team.shardOf(batchOf(0)));
      often.backward(team.shardOf(batchOf(1)), {.accumulate = batch > 0, .reduce = false});
    }
    often.endStep();
    Values eightfold = pooled(once.gradients());
    for (float &value : eightfold)
      value *= 8;
    EXPECT_GT(sqnr(pooled(often.gradients()), eightfold), 70);
  });
}

class TrainDelayed : public testing::Test {
protected:
  const Module module = compileOnAll(reluText(32, "delayed"));
};

TEST_F(TrainDelayed, StateIsTheLargestOfAllRanksOnEach) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module, {.depth = 1}), single(nullptr, module, {.depth = 1});
    // Two samples leave the last rank with none.
    const Array x = batchOf(0, DType::BF16, 2), dy = batchOf(1, DType::BF16, 2);
    net.step(x, dy);
    single.step(x, dy);
    const Arrays state = stateOf(net.context, net.stream),
                 want = stateOf(single.context, net.stream);
    for (const char *name : {"0/w.input", "0/w.weight"})
      EXPECT_TRUE(sameBits(state.at(name).values, want.at(name).values)) << name;
    const Values own = pooled(state), all = team.join(own);
    for (int rank = 0; rank < team.size; ++rank)
      EXPECT_TRUE(std::equal(own.begin(), own.end(), all.begin() + (rank * std::ssize(own))));
    EXPECT_GT(state.at("0/w.grad_output").values.front(), 2);
  });
}

TEST_F(TrainDelayed, KeptCastsChangeNoBit) {
  // Only a GEMM's right operand travels cast, so each rank casts this weight whole.
  const Module castsWhole = compileOnAll(reluText(
      module.arguments().front().shape[2], "delayed, gemm_output = <high_precision = true>"));
  onRanks({2}, [&](const Team &team) {
    for (const Module &each : {module, castsWhole}) {
      Net plain(&team, each), keeping(&team, each, {.keepCasts = true});
      for (unsigned step = 0; step < 3; ++step)
        for (Net *net : {&plain, &keeping}) {
          net->forward(team.shardOf(batchOf(step + 20)));
          net->backward(team.shardOf(batchOf(step + 30)));
          net->step(batchOf(step), batchOf(step + 10), 0.1F);
        }
      EXPECT_TRUE(sameBits(keeping.parameters(), plain.parameters()));
      EXPECT_TRUE(
          sameBits(stateOf(keeping.context, keeping.stream), stateOf(plain.context, plain.stream)));
    }
  });
}

TEST_F(TrainDelayed, AllRanksLearnOfAnOverflowAndDiscardTogether) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module, {.depth = 1});
    const Tensor flag(testDevice(), DType::F32, {}),
        gradient =
            toDevice(testDevice(), DType::BF16,
                     filledArray(team.group.shardOf({module.arguments().front().shape[2]}).shape,
                                 team.rank == 1 ? INFINITY : 0));
    net.step(batchOf(0), batchOf(1));
    const Arrays before = stateOf(net.context, net.stream);
    net.forward(team.shardOf(batchOf(2)));
    net.backward(team.shardOf(batchOf(3)));
    auto find = [&] {
      net.context.findOverflow(flag, {net.stream});
      return flag.read(net.stream).front();
    };
    EXPECT_THAT(find, failsWith("call finishGradients before findOverflow"));
    net.context.finishGradients({net.stream});
    EXPECT_EQ(find(), 0);
    net.context.endStep({.stream = net.stream, .discard = team.rank == 2});
    EXPECT_TRUE(sameBits(stateOf(net.context, net.stream), before));
    net.layers.front().bindGradient("b", gradient);
    const Values overflowed = gradient.read();
    net.forward(team.shardOf(batchOf(2)));
    net.backward(team.shardOf(batchOf(3)));
    net.context.finishGradients({net.stream});
    gradient.write(overflowed, net.stream);
    EXPECT_EQ(find(), 1);
  });
}

TEST_F(TrainDelayed, AllRanksGetTheNormOfEveryShardAndOfOneReplica) {
  onRanks({3}, [&](const Team &team) {
    Net net(&team, module);
    net.forward(team.shardOf(batchOf(0)));
    net.backward(team.shardOf(batchOf(1)));
    net.context.finishGradients({net.stream});
    const auto scalarOf = [](float value) {
      return toDevice(testDevice(), DType::F32, filledArray({}, value));
    };
    const Tensor flag = scalarOf(team.rank == 1 ? 1 : 0), norm = scalarOf(0),
                 shard = scalarOf(10.0F * team.rank), replica = scalarOf(30);
    const auto find = [&](bool accumulate) {
      net.context.findOverflow(flag, {.stream = net.stream,
                                      .accumulate = accumulate,
                                      .norm = norm,
                                      .gradients = {&shard.view(), 1},
                                      .replicated = {&replica.view(), 1}});
      return flag.read(net.stream).front();
    };
    EXPECT_EQ(find(/*accumulate=*/true), 1);
    EXPECT_EQ(find(/*accumulate=*/false), 0);
    double sum = (10 * 10) + (20 * 20) + (30 * 30);
    for (const double value : pooled(net.gradients()))
      sum += value * value;
    const Values own = norm.read(net.stream);
    EXPECT_FLOAT_EQ(own.front(), std::sqrt(sum));
    EXPECT_THAT(team.join(own), testing::Each(own.front()));

    shard.write({team.rank == 2 ? INFINITY : 0}, net.stream);
    EXPECT_EQ(find(/*accumulate=*/false), 1);
    EXPECT_EQ(norm.read(net.stream).front(), INFINITY);
  });
}

TEST_F(TrainDelayed, InferenceChangesNoState) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, module), single(nullptr, module);
    const Arrays before = stateOf(net.context, net.stream);
    for (int round = 0; round < 2; ++round)
      EXPECT_TRUE(sameBits(net.infer(batchOf(0)), single.infer(batchOf(0))));
    net.endStep();
    EXPECT_TRUE(sameBits(stateOf(net.context, net.stream), before));
  });
}

TEST_F(TrainDelayed, StateSavedOnTwoRanksResumesOnThree) {
  std::array<char, 256> folder{};
  scratchFolder().string().copy(folder.data(), folder.size() - 1);
  MPI_Bcast(folder.data(), folder.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
  const std::filesystem::path path = std::filesystem::path(folder.data()) / "state";
  // Its scales come from the history alone, so the third step's output is the same on any ranks.
  Values want(batchOf(0).values.size());
  onRanks({2}, [&](const Team &team) {
    Net net(&team, module);
    net.step(randomArray({8, 8, 32}, 0, 3), batchOf(1));
    net.step(batchOf(2), batchOf(3));
    if (team.rank == 0)
      net.context.saveState(path, {net.stream});
    want = net.step(batchOf(4), batchOf(5));
  });
  MPI_Bcast(want.data(), static_cast<int>(want.size()), MPI_FLOAT, 0, MPI_COMM_WORLD);
  onRanks({3}, [&](const Team &team) {
    Net resumed(&team, module), fresh(&team, module);
    resumed.context.loadState(path, {resumed.stream});
    EXPECT_TRUE(sameBits(resumed.step(batchOf(4), batchOf(5)), want));
    EXPECT_FALSE(sameBits(fresh.step(batchOf(4), batchOf(5)), want));
  });
}

TEST_F(TrainDelayed, AGraphCallsItsStepEachTime) {
  onRanks({2}, [&](const Team &team) {
    Net net(&team, module);
    int calls = 0;
    Graph graph(net.context, [&](Stream) {
      ++calls;
      net.step(batchOf(0), batchOf(1));
    });
    for (int run = 0; run < 5; ++run)
      graph.run({net.stream});
    EXPECT_EQ(calls, 5);
  });
}

} // namespace
} // namespace f8c::test
