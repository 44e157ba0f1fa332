include "mlir/Pass/PassBase.td"

def DifferentiatePass : Pass<"f8-differentiate", "mlir::ModuleOp"> {
  let summary = "Append the backward pass, for every argument that is not frozen";
  let description = [{
    Norms become row sums and maps, which their gradients share. A loss becomes a loop over chunks.
  }];
  let options = [Option<"bandRows", "band-rows", "int64_t", "128",
                        "The rows that one partial column sum covers on the target">];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect", "f8::F8Dialect",
                           "step::StepDialect"];
}
