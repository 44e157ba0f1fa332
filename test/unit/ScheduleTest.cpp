/// What the schedules keep and cost, from plans alone.

#include "compiler/driver/Explain.h"
#include "lib/support/Config.h"
#include "runtime/schedule/Arena.h"
#include "test/support/Blocks.h"
#include "test/support/Checkpointing.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <random>
#include <ranges>

namespace f8c::test {
namespace {

using namespace runtime;

constexpr std::int64_t d = 4096, h = 14336;

compiler::Explanation planOf(const std::string &text, std::int64_t tokens,
                             const std::string &recipe = "") {
  return compiler::explain({text}, F8C_CUDA ? "sm_90" : "cpu", {.recipe = recipe}, tokens);
}

/// The forward steps that a schedule runs again.
std::vector<ScheduledStep> redoneIn(const Schedule &schedule, const DependencyGraph &graph,
                                    bool gemmsOnly) {
  std::vector<ScheduledStep> steps = schedule.backward.steps;
  std::erase_if(steps, [&](const ScheduledStep &scheduled) {
    const Step &step = graph.plan.steps[scheduled.step];
    return step.phase != Phase::Forward || (gemmsOnly && !step.as<Gemm>());
  });
  return steps;
}

std::size_t repeatedGemms(DryRun &dryRun, const Point &point) {
  return redoneIn(*dryRun.scheduleAt(point), dryRun.scheduler.graph, true).size();
}

TEST(Schedule, EachPolicyKeepsWhatItSaysOfALlamaBlock) {
  const compiler::Explanation plan = planOf(blockText(Block::Llama, d, h), 0);
  // x and its row's sum; both projections; and two transposed casts.
  for (const auto &[policy, perToken, gemms] :
       {std::tuple{Checkpoint::None, (2 * d) + 4 + (4 * h) + d + h, 0},
        {Checkpoint::Selective, (2 * d) + 4 + (4 * h), 0},
        {Checkpoint::Amax, (2 * d) + 4, 2},
        {Checkpoint::Full, 2 * d, 2}}) {
    DryRun few(plan.plan, {16}, policy), more(plan.plan, {32}, policy);
    EXPECT_EQ(more.savedBytesAt(more.choose()) - few.savedBytesAt(few.choose()), 16 * perToken);
    EXPECT_EQ(repeatedGemms(few, few.choose()), gemms);
  }
}

TEST(Schedule, AGradientsWorkspaceServesBothForAddingAndForOverwriting) {
  const compiler::Explanation plan = planOf(blockText(Block::SquaredRelu, d, h), 16);
  for (const bool addingTakesMore : {false, true}) {
    const Sizes sizes(
        DependencyGraph(plan.plan), {{16}}, {.workspaceOf = [&](const GemmShape &shape) {
          return shape.m == 16 ? 0 : (shape.accumulate == addingTakesMore ? 4096 : 256);
        }});
    EXPECT_EQ(std::ranges::count(sizes.ofWorkspaces, 4096), 2);
  }
}

TEST(Schedule, RecomputationMeasuresNoKeptAmaxRecordsNoneAndWritesOnlyWhatIsRead) {
  for (const char *recipe : {"tensorwise", "delayed", "rowwise"}) {
    const compiler::Explanation plan = planOf(blockText(Block::Llama, d, h, 3), 64, recipe);
    const DependencyGraph graph(plan.plan);
    for (const Checkpoint policy : policies) {
      const RematPlan order = planTraining(graph, graph.allowedBy(policy));
      BufferSet isRead(graph.bufferCount());
      int amaxes = 0;
      for (const std::uint32_t index : std::views::reverse(order.backward.writes)) {
        const DependencyGraph::Write &write = graph.writes[index];
        if (graph.canRecompute(write.buffer)) {
          EXPECT_TRUE(isRead[write.buffer]);
          EXPECT_NE(graph.roleOf(write.buffer), Role::Record);
          amaxes += graph.plan.buffers[write.buffer].zeroed ? 1 : 0;
        }
        for (const BufferId source : write.sources)
          isRead[source] = true;
      }
      EXPECT_EQ(amaxes > 0, policy == Checkpoint::Full) << recipe;
    }
  }
}

TEST(Schedule, AStricterPolicyCanFitWhatALooserOneDoes) {
  const compiler::Explanation plan = planOf(blockText(Block::Llama, d, h), 4096);
  const std::size_t selective = DryRun(plan.plan, plan.dims, Checkpoint::Selective).choose().bytes;
  EXPECT_LE(DryRun(plan.plan, plan.dims, Checkpoint::Full).frontier().back().bytes,
            selective + (selective / 100));
}

TEST(Schedule, ThirtyTwoBlocksTradeMemoryForFewFlops) {
  const compiler::Explanation plan = planOf(blockText(Block::Llama, d, h, 32), 8192);
  DryRun dryRun(plan.plan, plan.dims);
  const Point &none = dryRun.choose();
  EXPECT_EQ(repeatedGemms(dryRun, dryRun.choose(none.bytes * 7 / 10)), 0);
  EXPECT_LE(dryRun.choose(none.bytes / 2).total.flops, 1.08 * none.total.flops);
  EXPECT_LE(dryRun.choose(none.bytes / 4).total.flops, 1.20 * none.total.flops);
  EXPECT_TRUE(std::ranges::is_sorted(dryRun.frontier(), {},
                                     [](const Point &point) { return point.total.flops; }));

  const CallSize extents{plan.dims};
  EXPECT_EQ(dryRun.scheduler.candidatesFor(Checkpoint::None, extents, true),
            dryRun.scheduler.candidatesFor(Checkpoint::None, extents, true));
}

TEST(Schedule, SoDoThirtyTwoLayers) {
  const compiler::Explanation plan = planOf(blockText(Block::Llama, d, h), 8192);
  DryRun dryRun(plan.plan, plan.dims);
  const Scheduler::Candidates candidates =
      dryRun.scheduler.candidatesFor(Checkpoint::None, {plan.dims}, true);
  const std::vector<Point> frontier = findParetoFrontier(std::vector(32, Demand{*candidates}));
  auto addedFlops = [&](double share) {
    const auto point = std::ranges::find_if(frontier, [&](const Point &each) {
      return static_cast<double>(each.bytes) <= share * static_cast<double>(frontier.front().bytes);
    });
    return point == frontier.end() ? INFINITY
                                   : (point->total.flops / frontier.front().total.flops) - 1;
  };
  EXPECT_LT(addedFlops(0.7), 1.0 / (9 * 32)) << "less than a GEMM";
  EXPECT_LE(addedFlops(0.5), 0.08);
  EXPECT_LE(addedFlops(0.25), 0.20);
}

// With nothing but its first input kept, all of a chain would be in memory at once.
TEST(Schedule, TheMemoryOfAChainFallsToAboutItsSquareRoot) {
  auto leastOf = [](int depth) {
    const compiler::Explanation plan =
        planOf(blockText(Block::SquaredRelu, 256, 256, depth), 1 << 20);
    return DryRun(plan.plan, plan.dims).frontier().back().bytes;
  };
  EXPECT_LT(leastOf(64), 3 * leastOf(16));
}

TEST(Schedule, NothingInAnArenaOverlaps) {
  for (const unsigned time : {1, 20, 33, 500}) {
    std::mt19937 random(time);
    std::vector<LiveInterval> tenures(200);
    for (LiveInterval &tenure : tenures) {
      const std::uint32_t first = random() % time;
      tenure = {1 + (random() % 100), first, std::min<std::uint32_t>(first + (random() % 50), time),
                random() % 300};
    }
    const std::vector<LiveInterval> asked = tenures;
    const std::size_t fence = 400, fenceEnd = fence + (time % 2),
                      end = pack(tenures, fence, fenceEnd);
    for (std::size_t i = 0; i < tenures.size(); ++i) {
      const LiveInterval &a = tenures[i];
      ASSERT_GE(a.offset, asked[i].offset);
      ASSERT_LE(a.offset + a.bytes, end);
      ASSERT_TRUE(a.offset + a.bytes <= fence || a.offset >= fenceEnd);
      for (const LiveInterval &b : std::span(tenures).first(i))
        ASSERT_TRUE(a.last < b.first || b.last < a.first || a.offset + a.bytes <= b.offset ||
                    b.offset + b.bytes <= a.offset);
    }
  }
}

/// Every choice among the matrices that can be kept; none if there are too many.
std::vector<Candidate> tryEverything(const DryRun &dryRun, const Sizes &sizes, std::size_t most) {
  const DependencyGraph &graph = dryRun.scheduler.graph;
  std::vector<BufferId> matrices;
  for (BufferId id = 0; id < graph.bufferCount(); ++id)
    if (graph.allowedBy(Checkpoint::None)[id] && !graph.allowedBy(Checkpoint::Amax)[id])
      matrices.push_back(id);
  std::vector<Candidate> all;
  for (unsigned bits = 0; matrices.size() <= most && bits < 1U << matrices.size(); ++bits) {
    BufferSet allowed = graph.allowedBy(Checkpoint::Amax);
    for (std::size_t i = 0; i < matrices.size(); ++i)
      allowed[matrices[i]] = (bits >> i & 1) != 0;
    all.emplace_back(Schedule(graph, sizes, planTraining(graph, allowed)), dryRun.costs);
  }
  return all;
}

/// The most by which the curve's work exceeds that of any schedule that takes as much memory.
std::optional<double> gapToBest(const compiler::Explanation &plan) {
  DryRun dryRun(plan.plan, plan.dims);
  Scheduler &scheduler = dryRun.scheduler;
  const std::vector<Candidate> all = tryEverything(dryRun, scheduler.sizesFor({plan.dims}), 14);
  if (all.empty())
    return std::nullopt;
  const std::vector<Point> frontier = findParetoFrontier(
      std::array{Demand{*scheduler.candidatesFor(Checkpoint::None, {plan.dims}, true)}});
  for (std::size_t i = 1; i < frontier.size(); ++i) {
    EXPECT_LT(frontier[i].bytes, frontier[i - 1].bytes);
    EXPECT_GE(frontier[i].total.work, frontier[i - 1].total.work);
  }
  double gap = 0;
  for (const Candidate &best : all) {
    const auto point = std::ranges::find_if(frontier, [&](const Point &each) {
      return each.bytes <= best.bytes.scratch + best.bytes.tape + best.bytes.cache;
    });
    gap = std::max(gap,
                   point == frontier.end() ? INFINITY : (point->total.work / best.total.work) - 1);
  }
  return gap;
}

TEST(Schedule, IsWithinTwoPercentOfAnExhaustiveSearch) {
  std::vector<std::pair<std::string, std::string>> models;
  for (const Block block : {Block::Llama, Block::Gpt2, Block::PackedGeglu, Block::SquaredRelu})
    for (const char *recipe : {"tensorwise", "delayed", "none"})
      models.emplace_back(blockText(block, 512, 1536), recipe);
  models.emplace_back(blockText(Block::SquaredRelu, 512, 768, 3), "none");
  for (unsigned seed = 0; seed < 2 * randomGraphCount(); ++seed)
    models.emplace_back(randomGraph(seed), "");

  int searched = 0;
  double widest = 0;
  for (const char *target : {F8C_CPU ? "cpu" : "sm_89", F8C_CUDA ? "sm_90" : "cpu-avx2"})
    for (const auto &[text, recipe] : models)
      if (const std::optional<double> gap =
              gapToBest(compiler::explain({text}, target, {.recipe = recipe}, 4096))) {
        EXPECT_LE(*gap, 0.02) << target << " " << recipe << text;
        widest = std::max(widest, *gap);
        ++searched;
      }
  EXPECT_GE(searched, 26);
  fmt::print("The widest gap in {} plans is {:.2f} %\n", searched, widest * 100);
}

TEST(Schedule, LayersTogetherGetTheBestOfAllTheirChoices) {
  const compiler::Explanation big = planOf(blockText(Block::Llama, d, h), 8192),
                              small = planOf(blockText(Block::Gpt2, 1024, 4096), 16384, "delayed");
  DryRun first(big.plan, big.dims), second(small.plan, small.dims);
  const Scheduler::Candidates a = first.scheduler.candidatesFor(Checkpoint::None, {big.dims}, true),
                              b = second.scheduler.candidatesFor(Checkpoint::None, {small.dims},
                                                                 true);
  const std::vector<Point> frontier =
      findParetoFrontier(std::array{Demand{*a}, Demand{*b, 3}, Demand{*a}});
  for (const Candidate &x : *a)
    for (const Candidate &y : *b)
      for (const Candidate &z : *a) {
        const std::size_t bytes = x.bytes.tape + (3 * y.bytes.tape) + z.bytes.tape + x.bytes.cache +
                                  y.bytes.cache + z.bytes.cache +
                                  std::max({x.bytes.scratch, y.bytes.scratch, z.bytes.scratch});
        const auto point =
            std::ranges::find_if(frontier, [&](const Point &each) { return each.bytes <= bytes; });
        ASSERT_NE(point, frontier.end());
        ASSERT_LE(point->total.work, 1.02 * (x.total.work + y.total.work + z.total.work));
      }
}

} // namespace
} // namespace f8c::test
