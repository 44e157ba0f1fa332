#ifndef F8C_F8_INTERFACES_TD
#define F8C_F8_INTERFACES_TD

include "mlir/IR/OpBase.td"

def F8_LinearOpInterface : OpInterface<"LinearOpInterface"> {
  let cppNamespace = "::f8c::f8";
  let description = [{
    A linear layer: dense, grouped or under a loss. Its first two operands are its input and its
    weight.
  }];
  let methods = [
    InterfaceMethod<"Returns the bias, or null.", "::mlir::Value", "getBias", (ins),
      [{ return $_op.getBias(); }]>,
    InterfaceMethod<"Returns the ends of the groups, or null for a dense layer.",
      "::mlir::Value", "getGroups", (ins), [{}], [{ return {}; }]>,
    InterfaceMethod<"Returns whether a matrix of the weight is `[in, out]`.",
      "bool", "getTransposed", (ins), [{ return $_op.getTransposed(); }]>,
    InterfaceMethod<"Returns the op's own recipe, or null.", "::f8c::f8::RecipeAttr",
      "getRecipeAttr", (ins), [{ return $_op.getRecipeAttr(); }]>,
    InterfaceMethod<"Sets the op's own recipe.", "void", "setRecipeAttr",
      (ins "::f8c::f8::RecipeAttr":$recipe), [{ $_op.setRecipeAttr(recipe); }]>,
  ];
  let extraSharedClassDeclaration = [{
    /// Returns the op's recipe, or that of its function or module, or `tensorwise`.
    ::f8c::f8::RecipeAttr getRecipeOrDefault() {
      return ::f8c::f8::recipeOrDefault($_op.getOperation(), $_op.getRecipeAttr());
    }
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getInput() { return (*this)->getOperand(0); }
    ::mlir::Value getWeight() { return (*this)->getOperand(1); }
  }];
}

#endif
