include "mlir/Pass/PassBase.td"

def ExpandPass : Pass<"f8-expand", "mlir::ModuleOp"> {
  let summary = "Expand recipes into amax, scale, cast and GEMM ops, and merge equal casts";
  let description = [{
    Elementwise ops become `step.map`, and splits `step.slice`. Each result and gradient gets a
    value that nothing else reads, because the caller may overwrite it or have f8c accumulate into
    it.
  }];
  let options = [
    Option<"order", "order", "ScaleOrder", "ScaleOrder::Plain",
           "How the target's GEMM takes a grid of scales",
           [{llvm::cl::values(clEnumValN(ScaleOrder::Plain, "plain", "as the blocks lie"),
                              clEnumValN(ScaleOrder::Hopper, "hopper", "as cuBLASLt on sm_90"),
                              clEnumValN(ScaleOrder::Mx, "mx", "as cuBLASLt from sm_100 on"))}]>,
    Option<"padding", "padding", "int64_t", "1",
           "The multiple to which float8 operands are padded">,
    Option<"blockPadding", "block-padding", "int64_t", "1", "The same, under block scales">,
    Option<"probes", "probes", "bool", "false", "Show each cast to the numerics report">];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect",
                           "step::StepDialect"];
}
