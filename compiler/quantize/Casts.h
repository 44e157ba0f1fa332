#pragma once

#include "compiler/support/TargetTraits.h"
#include "dialects/F8/Recipe.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Makes names unique, by appending a number to each repeat.
class NameCounter {
public:
  /// The stem "quantize" gets a number even the first time.
  std::string unique(const llvm::Twine &stem);
  /// Keeps `unique` from returning `name`.
  void reserve(llvm::StringRef name) { taken.insert(name); }

private:
  llvm::StringMap<unsigned> counts;
  llvm::StringSet<> taken;
};

/// Builds casts, each once for a value, a configuration and a layout.
class CastTable {
public:
  struct Request {
    mlir::Value value;
    f8::Cast cast;
    bool transposed;
    /// The names of the cast's state and of its probe, if this request is the one that builds it.
    std::string stateName = {}, reportName = {};
    /// One f32 that stands in for the value's amax, or null.
    mlir::Value amax = {};
    /// Whether the names are those of an `f8.quantize`, which are unique already.
    bool isNamed = false;
    /// The groups of rows that are cast apart, or null.
    mlir::Value groups = {};
  };

  struct Results {
    mlir::Value matrix, scale, inverse;
    step::ScalesAttr layout;
    /// The cast's number among those of its value, and the value's rows and columns in one block.
    unsigned number = 0;
    std::array<int64_t, 2> block = {};
  };

  /// With `probes`, each cast is shown to the numerics report.
  CastTable(mlir::func::FuncOp function, ScaleOrder order, bool probes);

  Results get(mlir::Operation *user, const Request &request);

private:
  struct Entry {
    f8::Cast cast;
    /// Null unless the granularity is `tensor`.
    mlir::Value scale = {}, amax = {}, guess = {}, record = {};
    /// Whether other requests for an equal cast of the value may take this one.
    bool isShared = true;
    mlir::Value groups = {};
    std::array<Results, 2> layouts = {};
  };

  Entry buildScale(mlir::ImplicitLocOpBuilder &builder, const Request &request);
  Results buildBlockCast(mlir::ImplicitLocOpBuilder &builder, const Request &request);

  step::BackwardOp backward;
  ScaleOrder order;
  bool probes;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Entry, 1>> entries;
  /// For a value and its groups: their amaxes, and in `lineAmaxes` those of their rows and of their
  /// columns.
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, mlir::Value> amaxes;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, std::array<mlir::Value, 2>> lineAmaxes;
  llvm::DenseMap<mlir::Value, mlir::Operation *> latestCasts;
  NameCounter stateNames, reportNames;
};

/// Returns the rows and columns of the value that share a scale. Blocks run along the result's
/// rows, so a transposed cast swaps them.
std::array<int64_t, 2> blockOf(const CastTable::Request &request);
mlir::RankedTensorType resultTypeOf(const CastTable::Request &request);
/// Returns the layout in which a GEMM takes the inverse scales.
step::ScalesAttr layoutFor(const CastTable::Request &request, ScaleOrder order);
/// Returns a matrix of f32 with enough bytes for the scales in `layout`. Only the value's rows can
/// be dynamic, so the matrix's rows follow them, whatever order the scales are in.
mlir::RankedTensorType storageFor(const CastTable::Request &request, step::ScalesAttr layout);
/// Returns a matrix of f32 with an element for each block of `matrix`.
mlir::RankedTensorType gridOver(mlir::Value matrix, std::array<int64_t, 2> block);

/// Turns the `step.amaxes` of rows into `step.row_reduce`, so that one kernel can find the amaxes
/// and cast. It skips a concat, and a value whose columns need a pass of their own anyway. Call it
/// after `arrangeViews`.
void measureRowsInPlace(mlir::func::FuncOp function);

} // namespace f8c::compiler
