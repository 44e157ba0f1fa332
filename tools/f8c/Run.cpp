#include "f8c/f8c.h"
#include "lib/io/Dequantize.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "tools/f8c/FileSource.h"
#include "tools/f8c/ShardedTensorSource.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/support/Commands.h"
#include "tools/f8c/support/ModelFile.h"

#include <unistd.h>

#include <cmath>
#include <deque>

namespace f8c::cli {
namespace {

void save(const Module &module, const NamedTensors &tensors, const std::string &path) {
  Safetensors file;
  std::deque<std::vector<std::byte>> borrowed;
  for (const auto &[name, tensor] : tensors) {
    const std::vector<std::byte> &bytes = borrowed.emplace_back(tensor.readBytes());
    file.tensors[name] =
        StoredTensor::of(tensor.view().dtype, tensor.view().shape,
                         {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
  }
  // The only results without a gradient are those of f8.quantize, so the f32 ones are its scales.
  std::vector<std::string> scales;
  for (const TensorInfo &result : module.results())
    if (!result.gradient && result.dtype == DType::F32)
      scales.push_back(result.name);
  markQuantizeScales(file, scales);
  file.save(path);
}

void summarize(std::FILE *out, const NamedTensors &tensors) {
  std::size_t width = std::string_view("tensor").size();
  for (const auto &[name, tensor] : tensors)
    width = std::max(width, name.size());
  fmt::print(out, "{:{}}  {:8}  {:18}  {:>10}  {:>10}\n", "tensor", width, "type", "shape", "rms",
             "amax");
  for (const auto &[name, tensor] : tensors) {
    const std::vector<float> values = tensor.read();
    double squares = 0;
    float amax = 0;
    for (float value : values) {
      squares += static_cast<double>(value) * value;
      amax = std::isnan(value) ? value : std::max(amax, std::abs(value));
    }
    fmt::print(out, "{:{}}  {:8}  {:18}  {:10.4g}  {:10.4g}\n", name, width,
               nameOf(tensor.view().dtype), toString(tensor.view().shape),
               std::sqrt(squares / std::max(static_cast<double>(values.size()), 1.0)), amax);
  }
}

Module moduleOf(const RunCommand &command, const ModelFile &model, const Device &device) {
  if (!model.isCompiled())
    return compileStep(device, model.source(), command.options, command.tokens, command.memory,
                       command.autotune);
  command.refuseSourceFlag();
  return model.load();
}

/// Opens `--inputs`, and throws if an output would replace a file that the command reads.
SafetensorsSet openInputs(const RunCommand &command) {
  refuseToReplace(command.model, {command.output, command.saveState});
  refuseToReplace(command.loadState, {command.output});
  refuseToReplace(command.output, {command.saveState});
  SafetensorsSet tensors({command.inputs.begin(), command.inputs.end()});
  for (const std::filesystem::path &input : tensors.paths())
    refuseToReplace(input, {command.output, command.saveState});
  return tensors;
}

/// The module and tensors of a run, on one device or on several ranks.
struct Inputs {
  Inputs(const RunCommand &command, const ModelFile &model, const Device &device)
      : modelName(model.name), module(moduleOf(command, model, device)),
        files(openInputs(command), module), random(module, command.tokens),
        isRandom(command.inputs.empty()) {}

  TensorSource &source() { return isRandom ? static_cast<TensorSource &>(random) : files; }

  const std::string modelName;
  const Module module;
  FileSource files;
  RandomSource random;
  const bool isRandom;
};

/// Reads the model on every rank. mpirun gives standard input to rank 0 alone, which broadcasts it.
ModelFile readOnRanks(const std::string &path, const Ranks &ranks) {
  if (descriptorNamedBy(path) != STDIN_FILENO)
    return ModelFile::read(path);
  ModelFile model =
      ranks.group.rank() == 0 ? ModelFile::read(path) : ModelFile{ModelFile::standardInput, ""};
  ranks.broadcast(model.bytes);
  return model;
}

/// Prints and saves the outcome of a run. `title` says what ran, and where.
void finish(const RunCommand &command, const Inputs &inputs, Context &context,
            const std::string &title, const NamedTensors &outputs) {
  for (const std::string &warning : inputs.files.warnings())
    fmt::print(stderr, "f8c: warning: {}\n", warning);
  // Text would corrupt a safetensors file that goes to standard output.
  const bool isTaken =
      isOpenAs(command.output, STDOUT_FILENO) || isOpenAs(command.saveState, STDOUT_FILENO);
  std::FILE *out = isTaken ? stderr : stdout;
  const bool summarizes = inputs.isRandom || command.output.empty();
  if (summarizes) {
    fmt::print(out, "{}{}\n", title, inputs.isRandom ? ", with random inputs" : "");
    summarize(out, outputs);
    if (!command.options.report)
      fmt::print(out, "peak memory: {} bytes ({})\n", context.memoryUse().peakBytes,
                 spellBytes(context.memoryUse().peakBytes));
  }
  if (command.options.report)
    fmt::print(out, "{}{}", summarizes ? "\n" : "", context.finishReport().toString());
  // The state goes last, so that a step whose output was lost can be run again.
  if (!command.output.empty())
    save(inputs.module, outputs, command.output);
  if (!command.saveState.empty())
    context.saveState(command.saveState);
}

void runAsRank(const RunCommand &command, const Ranks &ranks) {
  Inputs inputs(command, readOnRanks(command.model, ranks), ranks.device);
  ShardedTensorSource shards(ranks, inputs.module, inputs.source());
  Context context(ranks.device, ranks.group, command.sharding);
  TrainingStep step(context, inputs.module, shards, command.memory);
  if (!command.loadState.empty())
    context.loadState(command.loadState);
  step.run();
  ranks.group.synchronize();
  const NamedTensors outputs = shards.join(step.outputs());
  if (ranks.group.rank() != 0)
    return;
  if (!shards.whyNotSplit.empty())
    fmt::print(stderr, "note: every rank computes all rows, because {}\n", shards.whyNotSplit);
  for (const auto &[parameter, reason] : step.wideGathers())
    fmt::print(stderr, "note: '{}' is not gathered in float8, because {}\n", parameter, reason);
  finish(command, inputs, context,
         fmt::format("{}: {} on {} ranks of {}", inputs.module.name(), step.kind(),
                     ranks.group.size(), ranks.device.target()),
         outputs);
}

} // namespace

void RunCommand::refuseSourceFlag() const {
  if (!sourceFlag.empty())
    throw UsageError(sourceFlag + ": a .f8c file is already compiled");
}

void RunCommand::run(const Device &device) const {
  Inputs given(*this, ModelFile::read(model), device);
  Context context(device);
  TrainingStep step(context, given.module, given.source(), memory);
  if (!loadState.empty())
    context.loadState(loadState);
  if (options.report && artifactOf(given.module).forReports.empty())
    fail("'{}' has no code for a report; compile it with --report", given.modelName);
  if (options.report)
    context.startReport();
  step.run();
  finish(*this, given, context,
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
