#include "f8c/f8c.h"
#include "lib/Artifact.h"
#include "lib/Fail.h"
#include "lib/Shape.h"
#include "tools/f8c/Commands.h"
#include "tools/f8c/Step.h"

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

} // namespace

void RunCommand::run(const Device &device) const {
  for (const std::string &input : inputs)
    refuseToReplace(input, {output, saveState});
  refuseToReplace(model, {output, saveState});
  refuseToReplace(loadState, {output});
  refuseToReplace(output, {saveState});

  const Module module = isArtifact(model) ? Module::load(model) : compile(model, device, options);
  FileSource files(inputs);
  RandomSource random(module, tokens);
  Context context(device);
  Step step(context, module, inputs.empty() ? static_cast<TensorSource &>(random) : files, memory);
  if (!loadState.empty())
    context.loadState(loadState);
  if (options.report && !module.artifact().for_reports)
    fail("'{}' has no code for a report; compile it with --report", model);
  if (options.report)
    context.startReport();
  step.run();
  const NamedTensors &outputs = step.outputs();

  if (inputs.empty() || output.empty()) {
    fmt::print("{}: {} on {}{}\n", module.name(), step.kind(), device.target(),
               inputs.empty() ? ", with random inputs" : "");
    summarize(outputs);
    if (!options.report)
      fmt::print("peak memory: {} bytes ({})\n", context.memoryUse().peakBytes,
                 spellBytes(context.memoryUse().peakBytes));
  }
  if (options.report)
    fmt::print("{}{}", inputs.empty() || output.empty() ? "\n" : "",
               context.finishReport().toString());
  // The state goes last, so that a step whose output was lost can be run again.
  if (!output.empty())
    save(outputs, output);
  if (!saveState.empty())
    context.saveState(saveState);
}

} // namespace f8c::cli
