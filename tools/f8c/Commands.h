#pragma once

/// What each command does, apart from how its flags are spelled. All throw `Error`.

#include "f8c/Compiler.h"
#include "f8c/Memory.h"
#include "f8c/Sharding.h"

namespace f8c::cli {

/// "cpu", "cuda" or "auto", which says on standard error what it chose.
Device openDevice(const std::string &name);
void listDevices();

struct CompileCommand {
  void run() const;

  std::string model;
  CompileOptions options;
  std::vector<std::string> targets;
  std::string output, emit;
};

struct RunCommand {
  void run(const Device &device) const;
  /// As one of the processes that mpirun has started.
  void runOnRanks(const std::string &device, char **commandLine) const;

  std::string model;
  CompileOptions options;
  MemoryOptions memory;
  ShardingOptions sharding = {Reduction::Sum};
  std::vector<std::string> inputs;
  std::string output, loadState, saveState;
  std::int64_t tokens = 128;
};

struct ExplainCommand {
  void run(const std::string &target) const;

  std::string model;
  CompileOptions options;
  MemoryOptions memory;
  std::int64_t tokens = 1024;
  bool json = false;
  std::optional<int> ranks;
  ShardingOptions sharding;
};

struct BenchModelCommand {
  void run(const Device &device) const;

  std::string model;
  CompileOptions options;
  MemoryOptions memory;
  std::int64_t tokens = 1024;
  int samples = 15;
  std::string csv;
};

struct BenchCastCommand {
  void run(const Device &device) const;

  std::int64_t rows = 8192, columns = 4096;
  int samples = 30;
  std::string csv;
};

} // namespace f8c::cli
