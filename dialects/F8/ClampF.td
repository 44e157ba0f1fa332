// MLIR 22's math.clampf, for builds with MLIR 21, so that every build takes the same models.

include "mlir/Dialect/Arith/IR/ArithBase.td"
include "mlir/Dialect/Math/IR/MathBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def ClampFOp : Op<Math_Dialect, "clampf",
                  [Pure, SameOperandsAndResultType] # ElementwiseMappable.traits> {
  let summary = "limits a value to the range from `low` to `high`";
  let arguments = (ins FloatLike:$value, FloatLike:$low, FloatLike:$high,
    DefaultValuedAttr<Arith_FastMathAttr, "::mlir::arith::FastMathFlags::none">:$fastmath);
  let results = (outs FloatLike:$result);
  let assemblyFormat = [{
    $value `to` ` ` `[` $low `,` $high `]` (`fastmath` `` $fastmath^)? attr-dict `:` type($result)
  }];
}
