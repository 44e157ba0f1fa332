include "mlir/Pass/PassBase.td"

def PlanPass : Pass<"f8-plan", "mlir::ModuleOp"> {
  let summary = "Give every stored value a buffer, and list the steps over them";
  let options = [Option<"names", "names", "bool", "false", "Name each value, for the numerics report">];
  let dependentDialects = ["plan::PlanDialect"];
}

def HorizontalFusionPass : Pass<"f8-horizontal-fusion", "mlir::ModuleOp"> {
  let summary = "Let the kernels that depend on parameters alone share launches";
  let description = [{ It works on a plan, and moves no more bytes. }];
}
