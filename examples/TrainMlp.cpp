/// Trains mlp.mlir on Fashion-MNIST twice from one seed: in float8, and in bf16.
///
/// f8c runs the layers. The data, the loss and the optimizer are the trainer's own, and are kept on
/// the host here so that the same code serves any device. Under mpirun, each rank takes a share of
/// every batch, and holds a shard of every parameter and of its optimizer state.

#include "examples/FashionMnist.h"
#include "examples/Job.h"
#include "examples/Recasts.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <unistd.h>

#include <chrono>
#include <numeric>
#include <random>

namespace {

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist", model = MLP_MODEL, recipe;
  std::int64_t batch = 256;
  int epochs = 5;
  float rate = 5e-3F;
  unsigned seed = 0;
  bool report = false;
};

/// This rank's shard of a parameter, with its gradient and Adam's moments.
struct Weight {
  Weight(const Job &job, const f8c::TensorInfo &info, float bound, std::mt19937 &random)
      : shard(job.shardOf(info.shape)), value(job.device, info.dtype, shard.shape),
        gradient(job.device, info.dtype, shard.shape), mean(shard.shape.elements()),
        variance(mean.size()) {
    // Every rank draws the whole tensor, so that the initial values do not depend on the rank
    // count.
    std::vector<float> whole(info.shape.elements());
    std::ranges::generate(whole,
                          [&] { return std::uniform_real_distribution(-bound, bound)(random); });
    const auto first = whole.begin() + (shard.first * std::ssize(whole) / info.shape[0]);
    master.assign(first, first + std::ssize(mean));
    value.write(master);
  }

  void update(float rate, float step) {
    const std::vector<float> slopes = gradient.read();
    const float stride = rate / (1 - std::pow(0.9F, step)),
                unbias = 1 / (1 - std::pow(0.999F, step));
    for (std::size_t i = 0; i < master.size(); ++i) {
      // The tiny terms keep the moments of dead units out of the subnormals, which are slow.
      mean[i] += (0.1F * (slopes[i] - mean[i])) + 1e-30F;
      variance[i] += (0.001F * ((slopes[i] * slopes[i]) - variance[i])) + 1e-30F;
      master[i] -= stride * mean[i] / (std::sqrt(variance[i] * unbias) + 1e-8F);
    }
    value.write(master);
  }

  f8c::Shard shard;
  f8c::Tensor value, gradient;
  std::vector<float> master, mean, variance;
};

/// This rank's share of some examples, on the device.
struct Batch {
  Batch(const Job &job, const FashionMnist &data, std::span<const std::int64_t> indices)
      : count(static_cast<float>(indices.size())), share(job.shardOf({std::ssize(indices)})),
        x(job.device, f8c::DType::BF16, {share.shape[0], FashionMnist::pixelCount}),
        logits(job.device, f8c::DType::BF16, {share.shape[0], FashionMnist::classCount}),
        dLogits(job.device, f8c::DType::BF16, logits.view().shape) {
    std::vector<float> pixels(x.view().shape.elements());
    auto out = pixels.begin();
    for (const std::int64_t index : indices.subspan(share.first, share.shape[0])) {
      const auto image = std::span(data.pixels)
                             .subspan(index * FashionMnist::pixelCount, FashionMnist::pixelCount);
      // The training set's mean and standard deviation.
      out = std::ranges::transform(image, out, [](float pixel) {
              return (pixel - 72.9F) * (1 / 90.0F);
            }).out;
      labels.push_back(data.labels[index]);
    }
    x.write(pixels);
  }

  /// Returns this rank's part of the mean cross entropy, and sets `dLogits` and `correct`.
  float crossEntropy() {
    std::vector<float> scores = logits.read();
    float loss = 0;
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const auto row =
          std::span(scores).subspan(i * FashionMnist::classCount, FashionMnist::classCount);
      correct += std::ranges::max_element(row) - row.begin() == labels[i] ? 1 : 0;
      const float top = std::ranges::max(row), target = row[labels[i]];
      float sum = 0;
      for (float &score : row)
        sum += score = std::exp(score - top);
      loss += std::log(sum) + top - target;
      row[labels[i]] -= sum;
      for (float &score : row)
        score /= sum * count;
    }
    dLogits.write(scores);
    return loss / count;
  }

  /// The number of examples over all ranks.
  float count;
  f8c::Shard share;
  f8c::Tensor x, logits, dLogits;
  std::vector<std::uint8_t> labels;
  int correct = 0;
};

std::vector<std::int64_t> allIndices(const FashionMnist &data) {
  std::vector<std::int64_t> indices(data.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

/// Returns the test accuracy in per cent.
double train(const Job &job, const char *title, const std::string &recipe, const Settings &settings,
             const FashionMnist &training, const FashionMnist &test) {
  const auto start = std::chrono::steady_clock::now();
  f8c::Context context = job.makeContext();
  const f8c::Module module =
      f8c::compile(settings.model, job.device, {.recipe = recipe, .report = settings.report});

  std::mt19937 random(settings.seed);
  std::vector<Weight> weights;
  std::vector<f8c::Parameter> parameters;
  float bound = 0; // A bias follows its weight, and starts in the same range.
  for (const f8c::TensorInfo &info : module.parameters()) {
    if (info.shape.rank() == 2)
      bound = 1 / std::sqrt(static_cast<float>(info.shape[1]));
    const Weight &weight = weights.emplace_back(job, info, bound, random);
    parameters.push_back({info.name, weight.value, weight.gradient.view()});
  }
  f8c::Layer layer(context, "mlp", module, parameters);

  std::vector<std::int64_t> order = allIndices(training);
  const std::int64_t batches = (training.size() + settings.batch - 1) / settings.batch;
  const auto steps = static_cast<float>(settings.epochs * batches);
  float step = 0;
  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    float losses = 0;
    for (std::int64_t done = 1; done <= batches; ++done) {
      const auto rest = std::span(order).subspan((done - 1) * settings.batch);
      Batch batch(job, training, rest.first(std::min(settings.batch, std::ssize(rest))));

      if (settings.report && epoch == settings.epochs && done == batches)
        context.startReport();
      f8c::Tape tape = layer.forward({batch.x}, {batch.logits});
      losses += batch.crossEntropy();
      layer.backward(std::move(tape), {batch.dLogits}, {});
      context.finishGradients();
      for (Weight &weight : weights)
        weight.update(settings.rate * (1 - (step / steps)), step + 1);
      context.endStep();
      ++step;

      const double loss = job.sum(losses) / static_cast<double>(done);
      if (job.isFirst() && (done == batches || isatty(STDOUT_FILENO))) {
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        fmt::print("{:6} on {}  epoch {}/{}  batch {:3}/{}  loss {:.4f}  {:4.1f} s{}", title,
                   job.device.target(), epoch, settings.epochs, done, batches, loss,
                   elapsed.count(), done == batches ? '\n' : '\r');
        std::fflush(stdout);
      }
    }
  }

  if (job.isFirst())
    printRecasts(context);
  if (settings.report)
    fmt::print("\n{}\n", context.finishReport().toString());

  Batch all(job, test, allIndices(test));
  layer.infer({all.x}, {all.logits});
  all.crossEntropy();
  return 100 * job.sum(all.correct) / static_cast<double>(test.size());
}

} // namespace

int main(int argc, char **argv) try {
  Settings settings;
  CLI::App app("Trains a classifier on Fashion-MNIST in float8 and in bf16");
  app.option_defaults()->always_capture_default();
  app.add_option("--recipe", settings.recipe, "Replace the model's float8 scaling recipe");
  app.add_option("--batch", settings.batch, "The batch size, over all ranks")
      ->check(CLI::Range(1, 60000));
  app.add_option("--epochs", settings.epochs, "The number of epochs")->check(CLI::Range(1, 1000));
  app.add_option("--rate", settings.rate,
                 "Adam's initial learning rate, which decays linearly to 0");
  app.add_option("--seed", settings.seed, "The seed for the initial weights and the data order");
  app.add_flag("--report", settings.report, "Print a numerics report for the last step");
  app.add_option("--data", settings.data, "The folder with Fashion-MNIST's four .gz files");
  app.add_option("--model", settings.model, "The classifier, as a model in the f8 dialect");
  CLI11_PARSE(app, argc, argv);

  const FashionMnist training(settings.data, "train"), test(settings.data, "t10k");
  const Job job = Job::start();
  if (settings.report && job.isShared())
    throw f8c::Error("--report needs one device; run it without mpirun");
  if (job.isFirst())
    fmt::print("device: {}{}\n", job.device.description(),
               job.size() > 1 ? fmt::format(", on each of {} ranks", job.size()) : "");
  const double float8 = train(job, "float8", settings.recipe, settings, training, test);
  const double bf16 = train(job, "bf16", "none", settings, training, test);
  if (job.isFirst())
    fmt::print("test accuracy: float8 {:.2f} %, bf16 {:.2f} %\n", float8, bf16);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
