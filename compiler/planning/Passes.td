include "mlir/Pass/PassBase.td"

def PlanPass : Pass<"f8-plan", "mlir::ModuleOp"> {
  let summary = "Give every stored value a buffer, and list the steps over them";
  let options = [Option<"names", "names", "bool", "false",
                        "Name each value, for the numerics report">];
  let dependentDialects = ["plan::PlanDialect"];
}

def HorizontalFusionPass : Pass<"f8-horizontal-fusion", "mlir::ModuleOp"> {
  let summary = "Merge the launches that depend on parameters alone";
  let description = [{
    A weight's amax and cast are too small to fill a GPU. Independent launches of that kind become
    one launch of a `kernel.bundle`. The bytes moved and the results stay the same.
  }];
  let dependentDialects = ["kernel::KernelDialect"];
}
