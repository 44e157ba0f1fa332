include "mlir/Pass/PassBase.td"

def FusePass : Pass<"f8-fuse", "mlir::ModuleOp"> {
  let summary = "Turn everything between the GEMMs into as few kernels as the data flow allows";
  let description = [{ The results are bit-identical, however the ops are grouped. }];
  let options = [
    Option<"enable", "enable", "bool", "true", "Off, each op gets a kernel of its own">,
    Option<"padding", "padding", "int64_t", "1",
           "The multiple to which the target's GEMM needs float8 operands padded">,
    Option<"blockPadding", "block-padding", "int64_t", "1",
           "The padding of float8 operands that have block scales">,
    Option<"bandRows", "band-rows", "int64_t", "128",
           "The most rows that a kernel which reduces whole rows can hold at once">];
  let dependentDialects = ["mlir::arith::ArithDialect", "kernel::KernelDialect"];
}
