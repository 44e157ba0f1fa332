/// Fine-tunes a Llama model in float8, or trains a small one from random weights. docs/llama.md is
/// its manual.
///
/// f8c runs everything but attention, the embedding and the optimizer, which are in kernels/. A
/// step is one `f8c::Graph`: the host sends it tokens, and reads back the loss.

#include "examples/Recasts.h"
#include "examples/llama/Checkpoint.h"
#include "examples/llama/Model.h"
#include "examples/llama/Progress.h"
#include "examples/llama/Settings.h"

namespace {

class Trainer {
public:
  Trainer(const Job &job, const Settings &settings, const Architecture &shape)
      : job(job), settings(settings), shape(shape),
        corpus(settings.tokens.empty() ? settings.text : settings.tokens, !settings.tokens.empty(),
               shape.vocabulary, settings.compute) {}

  void run() {
    if (std::filesystem::exists(settings.state)) {
      state.load(settings.state);
      say("resumed after step {}\n", state.step);
    } else if (settings.model.empty()) {
      weights.randomize(settings.seed);
    } else {
      loadModel(settings.model, weights);
    }

    Progress progress(job.size() * batch.count * settings.compute.tokens());
    progress.isSilent = !job.isFirst();
    while (state.step < settings.steps) {
      const std::int64_t number = state.step + 1;
      const bool validates = number % settings.every == 0 || number == settings.steps;
      progress.track(number, validates || settings.printsEachStep, [&] { return step(); });
      if (!validates)
        continue;
      const float validation = validate();
      say("step {:4}  validation {:.4f}  f8c: at most {} KiB, {} allocations\n", number, validation,
          context.memoryUse().peakBytes >> 10, context.counters().allocations);
      if (!settings.state.empty())
        state.save(settings.state);
    }

    if (!settings.output.empty()) {
      saveModel(settings.output, settings.model, shape, weights);
      say("wrote {}\n", settings.output.string());
    }
    if (job.isFirst())
      printRecasts(context);
  }

private:
  /// Puts a whole step on `stream`. Nothing here waits for the device, so a graph can capture it.
  void enqueueStep(f8c::Stream stream) {
    model.embedding.beginStep(stream);
    for (std::int64_t index = 0; index < batch.count; ++index) {
      model.train(batch[index], optimizer.lossScale(), /*accumulate=*/index > 0, stream);
      optimizer.addLoss(model.loss, /*isFirst=*/index == 0, stream);
    }
    model.embedding.endStep(stream);
    context.finishGradients({stream});
    context.findOverflow(optimizer.overflow(), {.stream = stream,
                                                .norm = optimizer.norm(),
                                                .gradients = {&model.embedding.ownGradient(), 1}});
    optimizer.update(stream);
    context.endStep({.stream = stream, .discardIf = optimizer.overflow()});
  }

  StepState step() {
    const std::int64_t turn = (state.step++ * job.size()) + job.rank();
    batch.load(corpus, Corpus::Part::Training, turn * batch.count);
    if (settings.usesGraph)
      graph.run();
    else
      enqueueStep(nullptr);
    StepState outcome = optimizer.read();
    outcome.loss = static_cast<float>(job.sum(outcome.loss) / job.size());
    return outcome;
  }

  /// Returns the mean loss of a few held-out micro-batches, which are the same on every rank.
  float validate() {
    constexpr int count = 4;
    float sum = 0;
    model.embedding.beginEvaluation();
    for (int number = 0; number < count; ++number) {
      batch.load(corpus, Corpus::Part::HeldOut, number);
      model.evaluate(batch[0]);
      sum += model.loss.read().front();
    }
    return sum / count;
  }

  template <typename... Values>
  void say(fmt::format_string<Values...> format, Values &&...values) const {
    if (job.isFirst())
      fmt::print(format, std::forward<Values>(values)...);
  }

  const Job &job;
  const Settings &settings;
  const Architecture &shape;
  const Corpus corpus;
  const Launcher launch{job.device};
  Weights weights{job};
  f8c::Context context =
      job.makeContext(f8c::Reduction::Mean,
                      {.memory = {.budget = settings.budget, .tokens = settings.compute.tokens()},
                       .keepCasts = settings.keepCasts});
  Model model{context, shape, settings.compute, weights, launch};
  Batch batch{job.device, settings.compute, settings.microBatches};
  const Optimizer optimizer{weights, launch, settings.adamW, settings.lossScale, batch.count};
  TrainingState state{context, weights, optimizer};
  f8c::Graph graph{context, [this](f8c::Stream stream) { enqueueStep(stream); }};
};

Architecture architectureFor(const Settings &settings) {
  Architecture shape = settings.model.empty() ? Architecture::small(settings.layers, settings.heads)
                                              : Architecture::read(settings.model / "config.json");
  if (settings.compute.length > shape.positions)
    throw std::runtime_error(fmt::format(
        "--length {} reaches position {}, but the model's max_position_embeddings is {}",
        settings.compute.length, settings.compute.length - 1, shape.positions));
  if (settings.tokens.empty() && shape.vocabulary != 256)
    throw std::runtime_error(fmt::format(
        "--text gives bytes, but the model has {} tokens; tokenize the text with prepare.py",
        shape.vocabulary));
  return shape;
}

/// Stops a run that could not save now, and not after it has trained.
void prepareFolders(const Settings &settings) {
  if (!settings.output.empty())
    std::filesystem::create_directories(settings.output);
  if (const auto folder = settings.state.parent_path(); !folder.empty() && !is_directory(folder))
    throw std::runtime_error(
        fmt::format("there is no folder for the state '{}'", settings.state.string()));
}

} // namespace

int main(int argc, char **argv) try {
  const Settings settings = Settings::parse(argc, argv);
  const Architecture shape = architectureFor(settings);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Job job = Job::start();
  if (job.isFirst())
    fmt::print("device: {}\n", job.device.description());
  prepareFolders(settings);
  Trainer(job, settings, shape).run();
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
