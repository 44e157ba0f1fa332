include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Cuda_Dialect : Dialect {
  let name = "cuda";
  let cppNamespace = "::f8c::compiler::cuda";
  let summary = "How a kernel runs on a GPU";
  let description = [{
    Internal. It has no ops, and one attribute, which a `kernel.func` carries as `cuda.schedule`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Cuda_Span : I32Enum<"Span", "what a block or a cluster covers", [
    I32EnumCase<"Tile", 0, "tile">, I32EnumCase<"Strip", 1, "strip">,
    I32EnumCase<"Rows", 2, "rows">, I32EnumCase<"Band", 3, "band">]> {
  let cppNamespace = Cuda_Dialect.cppNamespace;
}

def Cuda_ScheduleAttr : AttrDef<Cuda_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "how a kernel's matrix is divided among blocks and threads";
  let description = [{
    A block has 256 threads, each of which takes 4 rows of 16 columns. A *tile* is what the block
    covers at once: 128 x 128 elements with 8 threads across, and 4 x 4096 with 256.

    | Parameter | Meaning |
    |---|---|
    | `span` | What a block covers: one `tile`, a `strip` of all rows, all columns of a tile's `rows`, or all columns of a `band` of 32 rows |
    | `threadsAcross` | The threads that lie side by side in a tile |
    | `minBlocks` | The blocks that should fit on one multiprocessor, which bounds the registers. NVRTC is run again with fewer if the kernel gets a stack frame |
    | `cluster` | The blocks that share a span, as a thread block cluster |
    | `reversed` | The first blocks take the last tiles |
    | `grouped` | Successive blocks go down a group of 16 tiles before they move right |
    | `unrolled` | The sweeps, by number, in which a thread loads its 4 rows at once. The others loop over the rows, in fewer registers. They do not prefetch, which made them up to 18 % slower on an H200 |

    Every schedule that `f8-cuda-schedule` chooses for a kernel gives bit-identical results.

    ```mlir
    #cuda.schedule<span = band, threadsAcross = 32, minBlocks = 2, cluster = 8, unrolled = [0]>
    ```
  }];
  let parameters = (ins
    EnumParameter<Cuda_Span>:$span, "int64_t":$threadsAcross, "int64_t":$minBlocks,
    DefaultValuedParameter<"int64_t", "1">:$cluster,
    DefaultValuedParameter<"bool", "false">:$reversed,
    DefaultValuedParameter<"bool", "false">:$grouped,
    OptionalParameter<"mlir::DenseI64ArrayAttr">:$unrolled);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool unrolls(int64_t sweep) const {
      return getUnrolled() && llvm::is_contained(getUnrolled().asArrayRef(), sweep);
    }
  }];
}
