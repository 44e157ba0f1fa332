#pragma once

/// The text that `--help` prints below each command's flags. A test runs the examples.

namespace f8c::cli::help {

constexpr const char *root = R"(
A model is a function in the f8 dialect of MLIR, and holds the forward pass alone. An installed
f8c has some in share/f8c/examples. `f8c SUBCOMMAND --help` lists a command's flags, which may be
spelt with - or _.

Examples:
  f8c run mlp.mlir                     # one training step on random tensors
  f8c explain mlp.mlir --target sm_90  # its kernels, and the bytes that they move
  f8c compile mlp.mlir -o mlp.f8c      # a file that the runtime loads

Compiled code is cached in $F8C_CACHE_DIR, by default f8c in the XDG cache.
The exit status is 0, 1 for a failure, or 2 for wrong usage.)";

constexpr const char *compile = R"(
No GPU is needed. A .f8c file holds executable code for each target, and runs without the compiler.

Examples:
  f8c compile mlp.mlir --target cpu-avx2 --target sm_90 -o mlp.f8c
  f8c compile mlp.mlir --target sm_90 --recipe rowwise --emit cuda)";

constexpr const char *run = R"(
Inputs, output and state are safetensors files, with tensors under the model's names. If the inputs
hold any <result>.grad, it runs one training step, and otherwise inference. With no inputs it runs
a step on seeded random tensors. With no --output it prints a summary. A float8 input is scaled by
the tensor beside it, such as <name>_scale or <name>_scale_inv.

Examples:
  f8c run mlp.mlir --tokens 50 --recipe blockwise --report
  f8c run mlp.f8c --inputs weights.safetensors --inputs batch.safetensors --output out.safetensors
  mpirun -n 2 f8c run mlp.mlir --fsdp)";

constexpr const char *explain = R"(
It also says why each kernel takes in no more, what backward keeps, and what a smaller memory budget
would cost. It generates no code, and needs no GPU.

Examples:
  f8c explain mlp.mlir --target sm_90 --tokens 8192 --checkpoint selective
  f8c explain mlp.mlir --fsdp --ranks 8 --json)";

constexpr const char *bench = R"(
Each warms up on random data, times its contestants in turn by the device's clock, and prints
medians with their quartiles. `f8c bench SUBCOMMAND --help` lists its flags.

Examples:
  f8c bench model mlp.mlir --tokens 256  # whether float8 pays)";

constexpr const char *benchGemm = R"(
The sizes are those of Llama 2 70B's weights at 16384 tokens (llama), 2^5 to 2^16 cubed (square),
each size over that range (sweep), or --M, --K and --N (custom). The flags are those of torchao's
bench_matmul.py.

Examples:
  f8c bench gemm --M 256 --K 512 --N 512 --recipe blockwise
  f8c bench gemm --shape-gen-name square --n-limit 4 --out-filename gemm.csv)";

constexpr const char *benchCast = R"(
There is a row for each recipe. Bandwidth counts all that the kernels read and write.

Examples:
  f8c bench cast --M 256 --K 512 --plot casts.svg)";

constexpr const char *benchModel = R"(
It also gives the time outside the GEMMs, fused and unfused, and ends by saying whether float8 pays
for this model and size on this device.

Examples:
  f8c bench model mlp.mlir --tokens 256 --recipe rowwise --out-filename step.csv)";

constexpr const char *profile = R"(
It prints each kernel's time and bandwidth, and writes the Chrome traces PATH_PREFIX_float8.json and
PATH_PREFIX_bfloat16.json. The flags are those of torchao's profile_linear_float8.py.

Examples:
  f8c profile trace --model mlp.mlir --tokens 256 --scaling-type-input delayed)";

constexpr const char *devices = R"(
For a device that cannot be used, it says why. The last line names the one that --device auto takes.

Examples:
  f8c devices)";

} // namespace f8c::cli::help
