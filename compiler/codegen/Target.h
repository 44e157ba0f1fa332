#pragma once

/// compiler/codegen/ turns `kernel` ops into machine code, with one `Target` in each of cpu/ and
/// cuda/. A target may choose tiles and order freely, but every choice must give the same bits.

#include "compiler/support/TargetTraits.h"
#include "dialects/Kernel/Kernel.h"
#include "lib/io/Artifact.h"

namespace f8c::compiler {

/// The part of a matrix that one worker takes at a time.
struct Tile {
  int64_t rows, columns;
};

/// Turns a module's kernels into code for one kind of device. Methods throw `Error`.
class Target {
public:
  virtual ~Target() = default;

  /// As an artifact records it, such as "sm_90".
  virtual std::string name() const = 0;
  virtual TargetTraits traits() const = 0;
  /// How many ways to tile a kernel it has; see `tilingOf`.
  virtual int countTilings() const { return 1; }
  /// Records on each kernel how it will run on the device. Call it after the last pass and after
  /// `setTiling`, and before any of the methods below.
  virtual mlir::LogicalResult schedule(mlir::ModuleOp) const { return mlir::success(); }
  virtual Tile tileOf(kernel::FuncOp kernel) const = 0;
  /// A tile's height, or 0 if it takes all rows, and the number of tiles side by side.
  struct Tiles {
    int64_t rows, strips;
  };
  Tiles tilesOf(kernel::FuncOp kernel) const;

  /// Fills in the code and source of `target`.
  virtual void generate(mlir::ModuleOp module, CompiledPlan &target) const = 0;
  /// A form on the way to that code, as text; none if this target has no such form.
  virtual std::optional<std::string> print(mlir::ModuleOp module, llvm::StringRef form) const = 0;
};

std::unique_ptr<Target> createTarget(llvm::StringRef name);
/// Each is null unless `name` is one of its own.
std::unique_ptr<Target> createCpuTarget(llvm::StringRef name);
std::unique_ptr<Target> createCudaTarget(llvm::StringRef name);

/// A kernel's or bundle's entry point. The prefix keeps it clear of C's names, such as `select`.
std::string symbolOf(mlir::Operation *kernel);

/// Which of its target's tilings a kernel has: 0, unless tuning has chosen another. All give the
/// same bits, and two may be the same for some kernel.
int tilingOf(kernel::FuncOp kernel);
void setTiling(kernel::FuncOp kernel, int tiling);

/// IR as `--emit` prints it.
std::string toText(mlir::ModuleOp module);

} // namespace f8c::compiler
