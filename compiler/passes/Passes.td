include "mlir/Pass/PassBase.td"

// Each pass takes the IR of one phase, and refuses any other: see `enterPhase`. They all run on the
// module, because a plan has no function left to run on.

def ReplaceRecipesPass : Pass<"f8-replace-recipes", "mlir::ModuleOp"> {
  let summary = "Give every linear layer one recipe, except those under `none`";
  let description = [{ Each GEMM keeps its `dtype`, so the function's signature stays the same. }];
  let options = [Option<"recipe", "recipe", "std::string", [{"tensorwise"}],
                        "The text inside #f8.recipe<...>">];
  let dependentDialects = ["f8::F8Dialect"];
}

def CheckModelPass : Pass<"f8-check-model", "mlir::ModuleOp"> {
  let summary = "Refuse, by name and location, whatever f8c cannot compile";
  let description = [{ `f8-flatten` makes the same checks first, and the later passes rely on them. }];
}

def FlattenPass : Pass<"f8-flatten", "mlir::ModuleOp"> {
  let summary = "Turn tensors into matrices of known extent, and parameters into arguments";
  let description = [{
    Dynamic dimensions that some op ties together become one. Ops that no result needs go away.
  }];
  let dependentDialects = ["step::StepDialect"];
}

def DifferentiatePass : Pass<"f8-differentiate", "mlir::ModuleOp"> {
  let summary = "Append the backward pass, for every argument that is not frozen";
  let description = [{ Norms become row sums and maps, which their gradients share. }];
  let options = [Option<"bandRows", "band-rows", "int64_t", "128",
                        "The rows that one partial column sum covers on the target">];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect", "f8::F8Dialect",
                           "step::StepDialect"];
}

def ExpandPass : Pass<"f8-expand", "mlir::ModuleOp"> {
  let summary = "Expand recipes into amax, scale, cast and GEMM ops, and merge equal casts";
  let description = [{
    Elementwise ops become `step.map`, and splits `step.slice`. Each result and gradient gets a value that nothing else
    reads, because the caller may overwrite it or ask f8c to add to it.
  }];
  let options = [
    Option<"order", "order", "ScaleOrder", "ScaleOrder::Plain",
           "How the target's GEMM takes a grid of scales",
           [{llvm::cl::values(clEnumValN(ScaleOrder::Plain, "plain", "as the blocks lie"),
                              clEnumValN(ScaleOrder::Hopper, "hopper", "as cuBLASLt on sm_90"),
                              clEnumValN(ScaleOrder::Mx, "mx", "as cuBLASLt from sm_100 on"))}]>,
    Option<"probes", "probes", "bool", "false", "Show each cast to the numerics report">];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect",
                           "step::StepDialect"];
}

def FusePass : Pass<"f8-fuse", "mlir::ModuleOp"> {
  let summary = "Turn everything between the GEMMs into as few kernels as the data flow allows";
  let description = [{ The results are the same bit for bit, however the ops are grouped. }];
  let options = [
    Option<"enable", "enable", "bool", "true", "Off, each op gets a kernel of its own">,
    Option<"padding", "padding", "int64_t", "1",
           "The multiple to which the target's GEMM needs float8 operands padded">,
    Option<"blockPadding", "block-padding", "int64_t", "1", "The same for those with block scales">,
    Option<"bandRows", "band-rows", "int64_t", "128",
           "The most rows that a kernel which reduces whole rows can hold at once">];
  let dependentDialects = ["mlir::arith::ArithDialect", "kernel::KernelDialect"];
}

def PlanPass : Pass<"f8-plan", "mlir::ModuleOp"> {
  let summary = "Give every stored value a buffer, and list the steps over them";
  let options = [Option<"names", "names", "bool", "false", "Name each value, for the numerics report">];
  let dependentDialects = ["plan::PlanDialect"];
}

def BundlePass : Pass<"f8-bundle", "mlir::ModuleOp"> {
  let summary = "Let the kernels that depend on parameters alone share launches";
  let description = [{ It works on a plan, and moves no more bytes. }];
}
