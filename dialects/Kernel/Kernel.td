include "dialects/Step/Interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::f8c::kernel";
  let summary = "What a fused kernel does to one element, for every target";
  let description = [{
    Internal. Arithmetic is `arith` and `math` on f32, between explicit `extf` and `truncf`, so
    every rounding is visible. A target may approximate `exp`, `exp2`, `log`, `log2` and a division
    that is marked `afn`, but in the same way in every kernel. Each target chooses its own tiles,
    vectors and threads.
  }];
  let useDefaultTypePrinterParser = 1;
}

def Kernel_RefType : TypeDef<Kernel_Dialect, "Ref"> {
  let mnemonic = "ref";
  let summary = "a pointer to a row-major buffer";
  let description = [{
    The pointer is aligned to 16 bytes or, in a group, as the matrix's rows are.
    The buffer's rows and columns are rounded up to a multiple
    of `padding`, and the kernel that stores to it fills the padding with zeros. A ref that the
    kernel writes may be null, which switches the write off.
  }];
  let parameters = (ins "mlir::Type":$elementType, DefaultValuedParameter<"int64_t", "1">:$padding);
  let assemblyFormat = "`<` $elementType (`,` `padding` $padding^)? `>`";
  let genVerifyDecl = 1;
}

class Kernel_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::f8c::kernel";
}

// Kernel.h defines these.
def Kernel_ReadsRef : Kernel_Trait<"ReadsRef">;
def Kernel_StoresValues : Kernel_Trait<"StoresValues">;
def Kernel_RaisesAmax : Kernel_Trait<"RaisesAmax">;
def Kernel_OneFlop : Kernel_Trait<"OneFlop">;

def Kernel_Launchable : DeclareOpInterfaceMethods<Step_LaunchableOpInterface>;

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits>;
class Kernel_UniformOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits # [HasParent<"FuncOp">]>;
class Kernel_ElementOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits # [HasParent<"ElementsOp">]>;

class Kernel_RefOf<string name, string predicate, string builder>
    : Type<CPred<"::f8c::kernel::isPlainRef($_self) && "
                 "::llvm::cast<::f8c::kernel::RefType>($_self).getElementType()." # predicate>,
           "ref of " # name, "::f8c::kernel::RefType">,
      BuildableType<"RefType::get($_builder.getContext(), $_builder." # builder # ", 1)">;
def Kernel_F32Ref : Kernel_RefOf<"f32", "isF32()", "getF32Type()">;
def Kernel_I32Ref : Kernel_RefOf<"i32", "isSignlessInteger(32)", "getI32Type()">;

def Kernel_ValueFitsRef : TypesMatchWith<"the value has the ref's element type", "ref", "value",
                                         "::llvm::cast<RefType>($_self).getElementType()">;

// A window places the kernel's columns in a wider matrix. It is the offset of the kernel's first
// column, and the matrix's width, both before any transpose. The default is 0 and the kernel's own
// width. The offset of a store is a multiple of its ref's padding.
defvar Kernel_Window = OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>>;

def Kernel_FuncOp : Kernel_Op<"func", [IsolatedFromAbove, Symbol, SingleBlock, NoTerminator,
                                       Kernel_Launchable]> {
  let summary = "a kernel over `[rows, columns]`, of which each launch gives the rows";
  let description = [{
    Its block takes the refs that it writes, then those that it reads, then any sizes that it
    needs, as i64. The block computes uniform values, such as constants and scales, and ends with a
    `kernel.elements`, which may use them. A private kernel runs only as a part of a bundle.

    `shifted` has the positions of refs whose windows each launch moves to the right. The kernel's
    last sizes say by how many columns, one for each such ref. They are multiples of 32.

    With `groups`, the kernel runs once for each of that many groups of rows, as if that group were
    the whole launch. `strides` has the three numbers of a `GroupStrides` for each ref, which move
    it to the group's own matrix. If `ragged`, the last ref has the groups' ends, and a group has a
    row for each `rowDivisor` rows there. The rows after the last end are then one more group, in
    which every write with `groupBytes` is switched off.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$columns,
                       OptionalAttr<StrAttr>:$sym_visibility,
                       OptionalAttr<DenseI64ArrayAttr>:$shifted,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$groups,
                       OptionalAttr<DenseI64ArrayAttr>:$strides, UnitAttr:$ragged,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$rowDivisor);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name `columns` $columns attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ElementsOp getElements();
    /// Returns whether a column sum needs one worker to see all rows of a column.
    bool takesAllRows();
    bool transposes();
    /// Returns the most rows in a block whose amax the kernel computes; 1 if it has no block cast.
    int64_t blockRows();
    /// Returns the size of the largest segment that the kernel sums; 1 if it sums none.
    int64_t segmentSize();
    /// Returns the number of refs that the kernel writes.
    unsigned countWrites();
    /// Returns whether `kernel.elements` holds an op of this kind.
    template <typename Op>
    bool has() { return !getBody()->back().getRegion(0).getOps<Op>().empty(); }
  }];
}

def Kernel_BundleOp : Kernel_Op<"bundle", [Symbol, Kernel_Launchable,
                                           DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "the horizontal fusion of several independent kernels, its parts";
  let description = [{
    The entry point takes the refs that the parts write, in turn, then those that they read, and
    then each part's rows: `rows`, or fewer for a shard. A part whose writes are all switched off
    does not run.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, FlatSymbolRefArrayAttr:$parts,
                       DenseI64ArrayAttr:$rows);
  let assemblyFormat = "$sym_name `of` $parts `rows` $rows attr-dict";
  let extraClassDeclaration = [{
    struct Part;
    llvm::SmallVector<Part, 1> resolve(const mlir::SymbolTable &kernels);
  }];
}

def Kernel_ReadOp : Kernel_UniformOp<"read", [Kernel_ReadsRef]> {
  let summary = "reads a single value";
  let arguments = (ins Kernel_F32Ref:$ref);
  let results = (outs F32:$value);
  let assemblyFormat = "$ref attr-dict";
}

def Kernel_WriteOp : Kernel_UniformOp<"write"> {
  let summary = "writes a single value, once for the whole launch";
  let arguments = (ins F32:$value, Kernel_F32Ref:$ref);
  let assemblyFormat = "$value `to` $ref attr-dict";
}

def Kernel_RecordOp : Kernel_UniformOp<"record"> {
  let summary = "raises a step's amax, once for the whole launch, unless there are no rows";
  let description = [{
    The bits are compared as signed integers: NaN wins, and -1 can stand for "nothing yet".
  }];
  let arguments = (ins F32:$value, Kernel_F32Ref:$ref);
  let assemblyFormat = "$value `in` $ref attr-dict";
}

def Kernel_CountOp : Kernel_UniformOp<"count"> {
  let summary = "counts a guess, once for the whole launch, unless there are no rows";
  let description = [{
    The two u32 that follow a step's amax count all guesses, and those that `hit`.
  }];
  let arguments = (ins I1:$hit, Kernel_F32Ref:$ref);
  let assemblyFormat = "$hit `in` $ref attr-dict";
}

def Kernel_ScaleOp : Kernel_UniformOp<"scale", [Pure]> {
  let summary = "`limit / max(amax, 1e-12) * 2^-margin`, or NaN if `amax` is not finite";
  let description = [{ `powerOfTwo` then clears the mantissa. }];
  let arguments = (ins
    F32:$amax, F32Attr:$limit, DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo);
  let results = (outs F32:$result);
  let assemblyFormat = "$limit `over` $amax attr-dict";
}

def Kernel_ElementsOp : Kernel_Op<"elements", [HasParent<"FuncOp">, SingleBlock, NoTerminator]> {
  let summary = "runs its block for every element, or exits at once if `unless` holds";
  let arguments = (ins Optional<I1>:$unless);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`unless` $unless^)? attr-dict-with-keyword $region";
}

def Kernel_LoadOp : Kernel_ElementOp<"load", [
    TypesMatchWith<"the value has the ref's element type, or f32 for an integer", "ref", "value",
                   "::f8c::kernel::loadedTypeOf($_self)">,
    Kernel_ReadsRef, AttrSizedOperandSegments]> {
  let summary = "this element of a matrix";
  let description = [{
    Every row reads the first if `oneRow`, and every column the window's first if `oneColumn`.
    `repeats` are the `run` and the `copies` of each `step.repeat`, from the last to the first.
    With `index`, the load is a `step.gather`, and `gather` has its divisor, stride and offset. Both
    count rows from the top of the launch, and not of a group. `shuffle` and `stride` are the
    columns and the stride of a `step.shuffle`. Integers are loaded only with `oneColumn`.
  }];
  let arguments = (ins Kernel_RefType:$ref, Variadic<I64>:$repeats, Optional<Kernel_I32Ref>:$index,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>>:$gather,
                       Kernel_Window:$window, UnitAttr:$oneRow, UnitAttr:$oneColumn,
                       OptionalAttr<DenseI64ArrayAttr>:$shuffle, OptionalAttr<I64Attr>:$stride);
  let results = (outs AnyFloat:$value);
  let assemblyFormat = [{
    $ref (`repeats` $repeats^)? (`at` $index^)? attr-dict `:` qualified(type($ref))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    struct Gather {
      int64_t divisor, stride, offset;
    };
    /// Returns the numbers of a load that has an `index`.
    Gather gather();
  }];
}

def Kernel_ReduceRepeatsOp : Kernel_ElementOp<"reduce_repeats", [Kernel_ReadsRef]> {
  let summary = "this element of a `step.reduce_repeats`, with copies added from first to last";
  let arguments = (ins Kernel_RefType:$ref, I64:$run, I64:$copies,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$parts);
  let results = (outs F32:$value);
  let assemblyFormat = "$ref `repeats` $run `,` $copies attr-dict `:` qualified(type($ref))";
}

def Kernel_StoreOp : Kernel_ElementOp<"store", [Kernel_ValueFitsRef, Kernel_StoresValues]> {
  let summary = "sets this element of a matrix, or of its transpose";
  let description = [{
    Only float8 is stored transposed. A `gradient` store accumulates into the buffer if the launch
    sets the bit at the ref's position in its accumulation mask.
  }];
  let arguments = (ins AnyFloat:$value, Kernel_RefType:$ref, UnitAttr:$transposed,
                       UnitAttr:$gradient, Kernel_Window:$window);
  let assemblyFormat = [{
    (`transposed` $transposed^)? (`gradient` $gradient^)? $value `to` $ref attr-dict
    `:` qualified(type($ref))
  }];
  let hasVerifier = 1;
}

def Kernel_CastOp : Kernel_ElementOp<"cast", [Pure, Kernel_OneFlop]> {
  let summary = "`value * scale` to nearest even; finite values saturate, and others become NaN";
  let arguments = (ins F32:$value, F32:$scale);
  let results = (outs AnyTypeOf<[F8E4M3FN, F8E5M2]>:$result);
  let assemblyFormat = "$value `by` $scale attr-dict `:` type($result)";
}

def Kernel_AmaxOp : Kernel_ElementOp<"amax", [Kernel_RaisesAmax]> {
  let summary = "raises a single value, which starts at zero, to this magnitude; NaN wins";
  let arguments = (ins AnyTypeOf<[BF16, F16, F32]>:$value, Kernel_F32Ref:$ref);
  let assemblyFormat = "$value `in` $ref attr-dict `:` type($value)";
}

def Kernel_AmaxesOp : Kernel_ElementOp<"amaxes", [Kernel_RaisesAmax]> {
  let summary = "raises this row's or this column's element of a vector, as `kernel.amax` does";
  let arguments = (ins AnyTypeOf<[BF16, F16, F32]>:$value, Kernel_F32Ref:$ref, UnitAttr:$ofColumns,
                       Kernel_Window:$window);
  let assemblyFormat = "(`columns` $ofColumns^)? $value `in` $ref attr-dict `:` type($value)";
}

def Kernel_BlockCastOp : Kernel_ElementOp<"block_cast", [Pure, AttrSizedOperandSegments,
                                                         Kernel_ReadsRef, Kernel_OneFlop]> {
  let summary = "a `kernel.cast` by the scale for the amax of this element's block, and that scale";
  let description = [{
    `block` has a block's rows and columns. With 0 for all columns, `rowAmax` gives the amax, and
    with 0 for all rows, the vector `columnAmaxes`. The scale is that of `kernel.scale`, or with
    `mx`, `2^-ceil(log2(amax * (1 / limit)))` for an exponent of at least -127.

    Only stores take the result, and only `kernel.store_scales` the scale. A target can therefore
    defer all of them until it has seen the whole block.
  }];
  let arguments = (ins
    AnyTypeOf<[BF16, F16, F32]>:$value, Optional<F32>:$rowAmax,
    Optional<Kernel_F32Ref>:$columnAmaxes,
    ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$block, F32Attr:$limit,
    DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo, UnitAttr:$mx,
    Kernel_Window:$window);
  let results = (outs AnyTypeOf<[F8E4M3FN, F8E5M2]>:$result, F32:$scale);
  let assemblyFormat = [{
    $value `in` $block (`row` $rowAmax^)? (`columns` $columnAmaxes^)? attr-dict
    `:` type($value) `to` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t blockRows() { return getBlock()[0]; }
    int64_t blockColumns() { return getBlock()[1]; }
  }];
}

def Kernel_StoreScalesOp : Kernel_ElementOp<"store_scales"> {
  let summary = "sets this block's element of a grid, to its scale or to the `inverse`";
  let description = [{
    The grid, or its transpose, is row-major, with rows that begin at multiples of `padding`. A
    `tiled` grid has instead the exponent's byte for each 32 elements along a row of the matrix, or
    of its transpose, in the order of cuBLASLt's MX mode. Its tiles are filled up with zeros.
  }];
  let arguments = (ins F32:$value, Kernel_F32Ref:$ref, UnitAttr:$inverse, UnitAttr:$transposed,
                       UnitAttr:$tiled,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$padding,
                       Kernel_Window:$window);
  let assemblyFormat = "(`inverse` $inverse^)? $value `to` $ref attr-dict";
  let hasVerifier = 1;
}

def Kernel_IotaOp : Kernel_ElementOp<"iota", [Pure]> {
  let summary = "the number of this element's column";
  let results = (outs F32:$result);
  let assemblyFormat = "attr-dict";
}

def Kernel_ColumnMaskOp : Kernel_ElementOp<"column_mask", [Pure]> {
  let summary = "this column's element of `pattern`, which repeats along the row";
  let arguments = (ins ConfinedAttr<DenseBoolArrayAttr, [DenseArrayMinCt<1>]>:$pattern);
  let results = (outs I1:$result);
  let assemblyFormat = "$pattern attr-dict";
}

def Kernel_SegmentSumOp : Kernel_ElementOp<"segment_sum", [Pure, Kernel_OneFlop]> {
  let summary = "the sum of a value over the segment of `size` columns that this element lies in";
  let description = [{ A tile holds whole segments, so the sum needs no sweep of its own. }];
  let arguments = (ins F32:$value, I64Attr:$size);
  let results = (outs F32:$result);
  let assemblyFormat = "$size `of` $value attr-dict";
  let hasVerifier = 1;
}

def Kernel_RowReduceOp : Kernel_ElementOp<"row_reduce", [Pure]> {
  let summary = "the sum of a value over this element's row, or its `amax` or its `max`";
  let arguments = (ins F32:$value, UnitAttr:$amax, UnitAttr:$max);
  let results = (outs F32:$result);
  let assemblyFormat = "(`amax` $amax^)? (`max` $max^)? $value attr-dict";
}

def Kernel_StoreRowOp : Kernel_ElementOp<"store_row", [Kernel_StoresValues]> {
  let summary = "stores the result of a `kernel.row_reduce` in this row of a one-column matrix";
  let hasVerifier = 1;
  let arguments = (ins F32:$value, Kernel_F32Ref:$ref);
  let assemblyFormat = "$value `to` $ref attr-dict";
}

def Kernel_ColumnSumOp : Kernel_ElementOp<"column_sum", [Kernel_StoresValues, Kernel_OneFlop]> {
  let summary = "adds to this column's sum over the current band of rows, or over `all` rows";
  let description = [{
    The sum is stored rounded to the ref's type; `gradient` is as on a store.
  }];
  let arguments = (ins F32:$value, Kernel_RefType:$ref, UnitAttr:$all, UnitAttr:$gradient,
                       Kernel_Window:$window);
  let assemblyFormat = [{
    (`all` $all^)? (`gradient` $gradient^)? $value `in` $ref attr-dict `:` qualified(type($ref))
  }];
  let hasVerifier = 1;
}
