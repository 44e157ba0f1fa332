#pragma once

#include "compiler/support/TargetTraits.h"
#include "dialects/F8/Recipe.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Keeps names apart with a number on each repeat.
class NameCounter {
public:
  /// `quantize` has a number from the first.
  std::string unique(const llvm::Twine &stem);

private:
  llvm::StringMap<unsigned> counts;
};

/// Builds casts, each once for a value, a configuration and a layout.
class CastTable {
public:
  struct Request {
    mlir::Value value;
    f8::Cast cast;
    bool transposed;
    /// If this is its first use: what its state is called, and what the numerics report calls it.
    std::string stateName, reportName;
  };

  struct Results {
    mlir::Value matrix, scale, inverse;
    step::ScalesAttr layout;
    /// Its number among the value's casts, and the rows and columns of the value in one block.
    unsigned number = 0;
    std::array<int64_t, 2> block = {};
  };

  /// With `probes`, each cast is shown to the numerics report.
  CastTable(mlir::func::FuncOp function, ScaleOrder order, bool probes)
      : backward(step::getBackward(function)), order(order), probes(probes) {}

  Results get(mlir::Operation *user, const Request &request);

private:
  struct Entry {
    f8::Cast cast;
    /// Of a whole tensor.
    mlir::Value scale = {}, guess = {}, record = {};
    std::array<Results, 2> layouts = {};
  };

  Entry buildScale(mlir::ImplicitLocOpBuilder &builder, const Request &request);
  Results buildBlockCast(mlir::ImplicitLocOpBuilder &builder, const Request &request);

  step::BackwardOp backward;
  ScaleOrder order;
  bool probes;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Entry, 1>> entries;
  /// For each value, its amax, and those of its rows and of its columns.
  llvm::DenseMap<mlir::Value, mlir::Value> amaxes;
  llvm::DenseMap<mlir::Value, std::array<mlir::Value, 2>> lineAmaxes;
  llvm::DenseMap<mlir::Value, mlir::Operation *> latestCasts;
  NameCounter stateNames, reportNames;
};

/// Lets the kernel that casts a value's rows measure them too, unless the value has to be read
/// twice anyway, or comes in pieces. Run it once the views are arranged.
void measureRowsInPlace(mlir::func::FuncOp function);

} // namespace f8c::compiler
