#include "f8c/f8c.h"
#include "lib/Artifact.h"
#include "lib/Fail.h"
#include "lib/Internal.h"
#include "lib/Shape.h"
#include "tools/f8c/Commands.h"
#include "tools/f8c/Shares.h"
#include "tools/f8c/bench/Autotune.h"

#include <cmath>
#include <deque>

namespace f8c::cli {
namespace {

void save(const NamedTensors &tensors, const std::string &path) {
  Safetensors file;
  std::deque<std::vector<std::byte>> borrowed;
  for (const auto &[name, tensor] : tensors) {
    const std::vector<std::byte> &bytes = borrowed.emplace_back(tensor.readBytes());
    file.tensors[name] =
        StoredTensor::of(tensor.view().dtype, tensor.view().shape,
                         {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
  }
  file.save(path);
}

void summarize(const NamedTensors &tensors) {
  std::size_t width = std::string_view("tensor").size();
  for (const auto &[name, tensor] : tensors)
    width = std::max(width, name.size());
  fmt::print("{:{}}  {:8}  {:18}  {:>10}  {:>10}\n", "tensor", width, "type", "shape", "rms",
             "amax");
  for (const auto &[name, tensor] : tensors) {
    const std::vector<float> values = tensor.read();
    double squares = 0;
    float amax = 0;
    for (float value : values) {
      squares += static_cast<double>(value) * value;
      amax = std::isnan(value) ? value : std::max(amax, std::abs(value));
    }
    fmt::print("{:{}}  {:8}  {:18}  {:10.4g}  {:10.4g}\n", name, width, nameOf(tensor.view().dtype),
               toString(tensor.view().shape),
               std::sqrt(squares / std::max(static_cast<double>(values.size()), 1.0)), amax);
  }
}

/// What both ways to run start from.
struct Inputs {
  Inputs(const RunCommand &command, const Device &device)
      : module(load(command, device)), files(command.inputs), random(module, command.tokens),
        source(command.inputs.empty() ? static_cast<TensorSource &>(random) : files) {}

  static Module load(const RunCommand &command, const Device &device) {
    for (const std::string &input : command.inputs)
      refuseToReplace(input, {command.output, command.saveState});
    refuseToReplace(command.model, {command.output, command.saveState});
    refuseToReplace(command.loadState, {command.output});
    refuseToReplace(command.output, {command.saveState});
    return isArtifact(command.model)
               ? Module::load(command.model)
               : compileStep(device, ModelText::read(command.model), command.options,
                             command.tokens, command.memory, command.autotune);
  }

  const Module module;
  FileSource files;
  RandomSource random;
  TensorSource &source;
};

/// `title` says what ran, and where.
void finish(const RunCommand &command, Context &context, const std::string &title,
            const NamedTensors &outputs) {
  const bool summarizes = command.inputs.empty() || command.output.empty();
  if (summarizes) {
    fmt::print("{}{}\n", title, command.inputs.empty() ? ", with random inputs" : "");
    summarize(outputs);
    if (!command.options.report)
      fmt::print("peak memory: {} bytes ({})\n", context.memoryUse().peakBytes,
                 spellBytes(context.memoryUse().peakBytes));
  }
  if (command.options.report)
    fmt::print("{}{}", summarizes ? "\n" : "", context.finishReport().toString());
  // The state goes last, so that a step whose output was lost can be run again.
  if (!command.output.empty())
    save(outputs, command.output);
  if (!command.saveState.empty())
    context.saveState(command.saveState);
}

void runAsRank(const RunCommand &command, const Ranks &ranks) {
  Inputs inputs(command, ranks.device);
  Shares shares(ranks, inputs.module, inputs.source);
  Context context(ranks.device, ranks.group, command.sharding);
  Step step(context, inputs.module, shares, command.memory);
  if (!command.loadState.empty())
    context.loadState(command.loadState);
  step.run();
  ranks.group.synchronize();
  const NamedTensors outputs = shares.join(step.outputs());
  if (ranks.group.rank() != 0)
    return;
  if (!shares.whyNotSplit.empty())
    fmt::print(stderr, "note: every rank computes all rows, because {}\n", shares.whyNotSplit);
  for (const auto &[parameter, reason] : step.wideGathers())
    fmt::print(stderr, "note: '{}' is not gathered in float8, because {}\n", parameter, reason);
  finish(command, context,
         fmt::format("{}: {} on {} ranks of {}", inputs.module.name(), step.kind(),
                     ranks.group.size(), ranks.device.target()),
         outputs);
}

} // namespace

void RunCommand::run(const Device &device) const {
  Inputs given(*this, device);
  Context context(device);
  Step step(context, given.module, given.source, memory);
  if (!loadState.empty())
    context.loadState(loadState);
  if (options.report && !artifactOf(given.module).for_reports)
    fail("'{}' has no code for a report; compile it with --report", model);
  if (options.report)
    context.startReport();
  step.run();
  finish(*this, context,
         fmt::format("{}: {} on {}", given.module.name(), step.kind(), device.target()),
         step.outputs());
}

void RunCommand::runOnRanks(const std::string &device, char **commandLine) const {
  {
    const Ranks ranks = Ranks::start(device, commandLine);
    try {
      runAsRank(*this, ranks);
    } catch (const Error &error) {
      fail("on rank {}: {}", ranks.group.rank(), error.what());
    }
  }
  Ranks::finish();
}

} // namespace f8c::cli
