#include "examples/llama/Checkpoint.h"

#include <fstream>
#include <iterator>

namespace {

/// Gives `visit` the memory of each part of the trainer's own state, in the order of the file.
/// f8c's scaling state follows them.
void forEachPart(auto &state, const auto &visit) {
  visit(std::span(&state.step, 1));
  visit(std::span(&state.scaler, 1));
  visit(std::span(&state.weights.updates, 1));
  for (Weights::State &weight : state.weights.states)
    for (std::vector<float> *values : {&weight.master, &weight.mean, &weight.variance})
      visit(std::span(*values));
}

/// The file's first line.
std::string titleOf(const TrainingState &state) {
  std::size_t count = 0;
  for (const Weights::State &weight : state.weights.states)
    count += weight.master.size();
  return "a checkpoint of " + std::to_string(count) + " parameters";
}

} // namespace

void saveCheckpoint(const std::string &path, const TrainingState &state) {
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << titleOf(state) << '\n';
  forEachPart(state, [&](auto part) {
    file.write(reinterpret_cast<const char *>(part.data()), part.size_bytes());
  });
  file << state.context.saveStateToBytes();
  file.close();
  if (!file)
    throw std::runtime_error("cannot write " + partial);
  std::filesystem::rename(partial, path);
}

void loadCheckpoint(const std::string &path, TrainingState &state) {
  std::ifstream file(path, std::ios::binary);
  if (std::string title; !std::getline(file, title) || title != titleOf(state))
    throw std::runtime_error("expected " + path + " to be " + titleOf(state));
  forEachPart(state, [&](auto part) {
    file.read(reinterpret_cast<char *>(part.data()), part.size_bytes());
  });
  if (!file)
    throw std::runtime_error(path + " is cut off");
  state.context.loadStateFromBytes(std::string(std::istreambuf_iterator(file), {}));
  state.weights.upload();
}
