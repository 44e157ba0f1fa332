#pragma once

/// The commands, independent of how their flags are spelled. Each throws `Error` on failure.

#include "f8c/Compiler.h"
#include "f8c/Memory.h"
#include "f8c/Sharding.h"

namespace f8c::cli {

/// Wrong usage that shows only once a file has been read.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Opens "cpu", "cuda" or "auto". For "auto", prints the choice on standard error.
Device openDevice(const std::string &name);
/// Opens the device, runs `work` on it, and then prints any GEMM fallback that occurred meanwhile.
void runOnDevice(const std::string &name, const std::function<void(const Device &)> &work);
void listDevices();

struct CompileCommand {
  void run() const;

  std::string model;
  CompileOptions options;
  std::vector<std::string> targets;
  std::string output, emit;
  /// The device to tune on, if any, and the size to tune for.
  std::optional<Device> tuneOn;
  std::int64_t tokens = 1024;
};

struct RunCommand {
  void run(const Device &device) const;
  /// Runs as one of the processes that mpirun has started.
  void runOnRanks(const std::string &device, char **commandLine) const;
  /// Throws `UsageError` if `sourceFlag` is set. Call it if the model is already compiled.
  void refuseSourceFlag() const;

  std::string model;
  CompileOptions options;
  MemoryOptions memory;
  ShardingOptions sharding = {Reduction::Sum};
  std::vector<std::string> inputs;
  std::string output, loadState, saveState;
  /// One of the given flags that a compiled model cannot take, if there is any.
  std::string sourceFlag;
  std::int64_t tokens = 128;
  bool autotune = false;
};

struct ExplainCommand {
  void run(const std::string &target) const;

  std::string model;
  CompileOptions options;
  MemoryOptions memory;
  std::int64_t tokens = 1024;
  bool json = false, printsPlans = false;
  std::optional<int> ranks;
  ShardingOptions sharding;
};

struct BenchOptions {
  /// The number of timings. By default it depends on how long they take.
  std::optional<int> samples;
  std::string csv, plot;
  bool autotune = false;
};

struct BenchGemmCommand {
  void run(const Device &device) const;

  /// "llama", "square", "sweep", or "custom" for the sizes below.
  std::string shapes = "llama";
  std::int64_t m = 0, k = 0, n = 0;
  /// If set, each size stands for the three GEMMs of a linear layer under this recipe.
  std::string recipe;
  std::optional<std::size_t> limit;
  BenchOptions bench;
};

struct BenchCastCommand {
  void run(const Device &device) const;

  std::int64_t rows = 8192, columns = 4096;
  BenchOptions bench;
};

struct BenchModelCommand {
  void run(const Device &device) const;

  /// A file, or else a stock model.
  std::string model, modelType;
  CompileOptions options;
  MemoryOptions memory;
  std::int64_t tokens = 1024;
  BenchOptions bench;
  /// The path of the results as JSON.
  std::string json;
};

struct ProfileCommand {
  void run(const Device &device) const;

  std::string prefix;
  /// A file, or else a stock model.
  std::string model, modelType = "linear";
  /// "float8", "bfloat16" or "both".
  std::string types = "both";
  CompileOptions options;
  MemoryOptions memory;
  std::optional<std::int64_t> tokens;
  BenchOptions bench;
};

} // namespace f8c::cli
