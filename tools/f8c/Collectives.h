#pragma once

/// What sharding adds to the steps that `explain` lists.

#include "compiler/driver/Explain.h"
#include "runtime/shard/ShardedPlan.h"

namespace f8c::cli {

class Collectives {
public:
  Collectives(const compiler::Explanation &explanation, runtime::ShardedPlan &sharded,
              std::vector<compiler::StepReport> &steps)
      : explanation(explanation), sharded(sharded), steps(steps) {}

  /// Each appends its steps. They come in this order.
  void addAmaxes();
  void addGather(std::string_view phase, const runtime::Gather &gather);
  void addReduction();
  void addRecords();

private:
  void addKernel(std::string_view phase, std::string name, std::size_t bytes);
  void addStep(std::string_view phase, const runtime::Gather::Step &step);
  void addAllReduce(std::string_view phase, std::string_view what, std::size_t count);
  /// `part` is the bytes of one rank.
  void addExchange(std::string_view phase, std::string name, std::size_t part);
  std::string nameOf(std::size_t weight) const;

  const compiler::Explanation &explanation;
  runtime::ShardedPlan &sharded;
  std::vector<compiler::StepReport> &steps;
};

} // namespace f8c::cli
