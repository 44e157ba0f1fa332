include "mlir/Pass/PassBase.td"

def InlinePass : Pass<"f8-inline", "mlir::ModuleOp"> {
  let summary = "Inline every call of the public functions, and erase the private callees";
  let description = [{
    A callee's `f8.recipe` goes onto its linear layers, and its `f8.frozen` becomes
    `f8.stop_gradient`.
  }];
  let dependentDialects = ["f8::F8Dialect"];
}

def ReplaceRecipesPass : Pass<"f8-replace-recipes", "mlir::ModuleOp"> {
  let summary = "Give every linear layer one recipe, except those under `none`";
  let description = [{ Each GEMM keeps its `dtype`, so the function's signature stays the same. }];
  let options = [Option<"recipe", "recipe", "std::string", [{"tensorwise"}],
                        "The text inside #f8.recipe<...>">];
  let dependentDialects = ["f8::F8Dialect"];
}

def F32GradientsPass : Pass<"f8-f32-gradients", "mlir::ModuleOp"> {
  let summary = "Give every parameter an f32 gradient";
}

def CheckModelPass : Pass<"f8-check-model", "mlir::ModuleOp"> {
  let summary = "Refuse, by name and location, whatever f8c cannot compile";
  let description = [{ `f8-flatten` makes the same checks first. The later passes rely on them. }];
}

def FlattenPass : Pass<"f8-flatten", "mlir::ModuleOp"> {
  let summary = "Turn tensors into matrices of known extent, and parameters into arguments";
  let description = [{
    Dynamic dimensions that some op requires to be equal are unified. Dead ops are erased.
  }];
  let dependentDialects = ["step::StepDialect"];
}
