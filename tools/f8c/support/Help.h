#pragma once

/// The text that `--help` prints below each command's flags. A test runs the examples.

namespace f8c::cli::help {

constexpr const char *root = R"(
A model is a function in the f8 dialect of MLIR. You write the forward pass, and f8c derives the
backward pass. A C++ installation has example models in share/f8c/examples.
`f8c SUBCOMMAND --help` lists a subcommand's flags. Long flags accept - or _ between words.

Examples:
  f8c run mlp.mlir                     # one training step on random tensors
  f8c explain mlp.mlir --target sm_90  # the step's kernels and their memory traffic
  f8c compile mlp.mlir -o mlp.f8c      # a compiled model for the runtime to load

Compiled code is cached in $F8C_CACHE_DIR, by default the folder f8c in the XDG cache directory.
The exit status is 0 for success, 1 for failure and 2 for a usage error.)";

constexpr const char *compile = R"(
A .f8c file holds executable code for each target, and runs without the compiler. Compiling for a
GPU does not require one.

Examples:
  f8c compile mlp.mlir --target cpu-avx2 --target sm_90 -o mlp.f8c
  f8c compile mlp.mlir --target sm_90 --recipe rowwise --emit cuda)";

constexpr const char *run = R"(
Inputs, outputs and scaling state are safetensors files, whose tensors are matched to the model by
name. If the inputs contain any <result>.grad, f8c runs a training step. Otherwise it runs
inference. A float8 input is dequantized with its scale tensor, such as <name>_scale or
<name>_scale_inv.

Without --inputs, f8c runs a training step on seeded random tensors. Without --output, it prints a
summary of the results.

Examples:
  f8c run mlp.mlir --tokens 50 --recipe blockwise --report
  f8c run mlp.f8c --inputs weights.safetensors --inputs batch.safetensors --output out.safetensors
  mpirun -n 2 f8c run mlp.mlir --fsdp)";

constexpr const char *explain = R"(
The output also shows why fusion stops at each kernel, which values are saved or recomputed for
backward, and how much recomputation a smaller memory budget would add. This command generates no
code and needs no GPU.

Examples:
  f8c explain mlp.mlir --target sm_90 --tokens 8192 --checkpoint selective
  f8c explain mlp.mlir --fsdp --ranks 8 --json)";

constexpr const char *bench = R"(
Each benchmark runs on random data. After a warm-up, its variants are interleaved and timed with
the device's clock, and f8c prints medians and quartiles. `f8c bench SUBCOMMAND --help` lists a
benchmark's flags.

Examples:
  f8c bench model mlp.mlir --tokens 256  # shows whether float8 is faster than bf16)";

constexpr const char *benchGemm = R"(
The flags follow torchao's bench_matmul.py. --shape-gen-name selects the shapes:
  llama   four Llama 2 70B weights at 16384 tokens
  square  M = K = N, from 2^5 to 2^16
  sweep   each of M, K and N from 2^5 to 2^16
  custom  the shape given by --M, --K and --N

Examples:
  f8c bench gemm --M 256 --K 512 --N 512 --recipe blockwise
  f8c bench gemm --shape-gen-name square --n-limit 4 --out-filename gemm.csv)";

constexpr const char *benchCast = R"(
The output has a row for each recipe. Bandwidth counts all reads and writes, including the amax
pass.

Examples:
  f8c bench cast --M 256 --K 512 --plot casts.svg)";

constexpr const char *benchModel = R"(
The output also shows the time spent outside the GEMMs, with and without fusion. It ends by saying
whether float8 is faster than bf16 for this model, token count and device.

Examples:
  f8c bench model mlp.mlir --tokens 256 --recipe rowwise --out-filename step.csv)";

constexpr const char *profile = R"(
This command prints each kernel's time and bandwidth, and writes the Chrome traces
PATH_PREFIX_float8.json and PATH_PREFIX_bfloat16.json. The flags follow torchao's
profile_linear_float8.py.

Examples:
  f8c profile trace --model mlp.mlir --tokens 256 --scaling-type-input delayed)";

constexpr const char *devices = R"(
An unusable device is listed with the reason. The line `auto:` shows which device --device auto
picks.

Examples:
  f8c devices)";

} // namespace f8c::cli::help
