include "mlir/Pass/PassBase.td"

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
