#pragma once

#include "compiler/support/Maps.h"

namespace f8c::compiler {

/// An `f8.linear_cross_entropy`, as a loop over chunks of tokens.
///
/// The gradient of the logits is `softmax - onehot`, times one number that is not known until
/// backward. So the forward pass runs all three GEMMs on each chunk while its logits exist, and
/// backward only multiplies the two gradients by that number.
class CrossEntropy {
public:
  struct Options {
    /// A dynamic dimension that nothing else uses, for the rows of a chunk.
    unsigned dim;
    int64_t bandRows;
    /// The element type of the input's gradient, or null if it needs none.
    mlir::Type inputGradient;
    bool hasWeightGradient;
  };

  /// Builds the forward pass before `op`, which stays.
  CrossEntropy(f8::LinearCrossEntropyOp op, const Options &options);

  /// Builds the gradient of the input (0) or of the weight (1), as `type`.
  mlir::Value buildGradient(mlir::OpBuilder &builder, unsigned operand, mlir::Value gradient,
                            mlir::Type type) const;

  mlir::Value result;

private:
  /// The gradients of the sum of the losses, for the operands that need one.
  std::array<mlir::Value, 2> gradients;
  /// The number of labels that count; null for a sum.
  mlir::Value count;
  mlir::Location loc;
};

} // namespace f8c::compiler
