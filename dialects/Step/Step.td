include "dialects/F8/Attributes.td"
include "dialects/Step/Base.td"
include "dialects/Step/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Step_Op<string mnemonic, list<Trait> traits = []> : Op<Step_Dialect, mnemonic, traits>;

// `overrides` names the methods of the interface whose defaults do not suit the op.
class Step_Fusible<list<string> overrides = []>
    : DeclareOpInterfaceMethods<Step_FusibleOpInterface, overrides>;

class Step_UnaryOp<string mnemonic, list<Trait> traits = []> : Step_Op<mnemonic, traits # [Pure]> {
  let arguments = (ins Step_WideDomain:$input);
  let results = (outs Step_WideDomain:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

//===------------------------------------------------------------------------------------------===//
// Structure
//===------------------------------------------------------------------------------------------===//

def Step_BackwardOp : Step_Op<"backward", [SingleBlock, HasParent<"::mlir::func::FuncOp">]> {
  let summary = "the backward pass, which reads forward values directly";
  let description = [{
    It stands just before the function's `return`. Its block takes a gradient for each result of the
    function that is not marked `step.no_grad`, and yields one for each argument that is not frozen.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Step_EqualGroupsOp : Step_Op<"equal_groups", [Pure]> {
  let summary = "groups that are equally high, as a weight's matrices are, and need no table";
  let results = (outs Step_Groups:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Step_YieldOp : Step_Op<"yield", [Pure, Terminator, ParentOneOf<["BackwardOp", "MapOp"]>]> {
  let summary = "the values of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===------------------------------------------------------------------------------------------===//
// Ops that `f8-expand` replaces
//===------------------------------------------------------------------------------------------===//

def Step_LinearGradOp : Step_Op<"linear_grad", [Pure]> {
  let summary = "the gradient of a linear layer's input or weight";
  let arguments = (ins
    F8_GemmKind:$kind, Step_WideDomain:$gradOutput, Step_WideDomain:$input,
    Step_WideDomain:$weight, Optional<Step_Groups>:$groups, F8_RecipeAttr:$recipe,
    UnitAttr:$transposed);
  let results = (outs Step_WideDomain:$result);
  let assemblyFormat = [{
    $kind $gradOutput `of` $input `,` $weight (`groups` $groups^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Step_CombineOp : Step_UnaryOp<"combine"> {
  let summary = "row t is the sum of the rows at `places[t * count + j]`, in the order of j";
  let arguments = (ins Step_WideDomain:$input, Step_Rows:$places,
                       ConfinedAttr<I64Attr, [IntPositive]>:$count);
  let assemblyFormat = [{
    $count `of` $input `at` $places attr-dict `:` functional-type(operands, results)
  }];
}

def Step_BroadcastOp : Step_UnaryOp<"broadcast"> {
  let summary = "one row, one column or one element, broadcast and rounded to the result type";
  let arguments = (ins Step_Domain:$input);
  let results = (outs Step_Domain:$result);
}

//===------------------------------------------------------------------------------------------===//
// Views
//===------------------------------------------------------------------------------------------===//

def Step_SliceOp : Step_UnaryOp<"slice", [Step_View, SameOperandsAndResultElementType]> {
  let summary = "a view of the columns from `offset` on";
  let arguments = (ins Step_FloatDomain:$input, ConfinedAttr<I64Attr, [IntNonNegative]>:$offset);
  let results = (outs Step_FloatDomain:$result);
  let assemblyFormat = "$input `from` $offset attr-dict `:` functional-type(operands, results)";
}

def Step_ReshapeOp : Step_UnaryOp<"reshape", [Step_View, SameOperandsAndResultElementType]> {
  let summary = "a view of the same memory with another width, which any other view can read";
}

def Step_ShuffleOp : Step_UnaryOp<"shuffle", [Step_View, SameOperandsAndResultElementType]> {
  let summary = "a view whose column c is column `c / n * stride + columns[c % n]` of the input";
  let description = [{ n is the length of `columns`, and divides the result's width. }];
  let arguments = (ins Step_WideDomain:$input, DenseI64ArrayAttr:$columns, I64Attr:$stride);
  let assemblyFormat = [{
    $input $columns `stride` $stride attr-dict `:` functional-type(operands, results)
  }];
}

def Step_ToFloatOp : Step_UnaryOp<"to_float", [Step_View]> {
  let summary = "a view of one column of integers, rounded to f32";
  let arguments = (ins Step_Indices:$input);
  let results = (outs Step_F32Matrix:$result);
}

def Step_GatherOp : Step_UnaryOp<"gather", [Step_View]> {
  let summary = "a view whose row r is row `rows[r * stride + offset] / divisor` of the input";
  let arguments = (ins Step_WideDomain:$input, Step_Rows:$rows,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$divisor,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$stride,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntNonNegative]>:$offset);
  let assemblyFormat = "$input `at` $rows attr-dict `:` functional-type(operands, results)";
}

class Step_RepeatsOp<string mnemonic, list<Trait> traits = []>
    : Step_UnaryOp<mnemonic, traits # [Step_View]> {
  let assemblyFormat = [{
    $input `run` $run `copies` $copies attr-dict `:` functional-type(operands, results)
  }];
}

def Step_RepeatOp : Step_RepeatsOp<"repeat", [SameOperandsAndResultElementType]> {
  let summary = "a view in which each `run` of rows stands `copies` times in succession";
  let arguments = (ins Step_WideDomain:$input, Step_ExtentAttr:$run, Step_ExtentAttr:$copies);
}

def Step_ReduceRepeatsOp : Step_RepeatsOp<"reduce_repeats"> {
  let summary = "a view that sums `copies` successive runs of rows in f32: `repeat`'s gradient";
  let description = [{
    With `parts` above 1, each sum is split into that many partial sums, which can be computed in
    parallel. Partial sum p takes every `parts`-th copy from p on. A second `reduce_repeats` adds
    the partial sums.
  }];
  let arguments = (ins Step_WideDomain:$input, Step_ExtentAttr:$run, Step_ExtentAttr:$copies,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$parts);
  let results = (outs Step_F32Matrix:$result);
}

//===------------------------------------------------------------------------------------------===//
// Elementwise ops and reductions
//===------------------------------------------------------------------------------------------===//

def Step_MapOp : Step_Op<"map", [Pure, SingleBlock, IsolatedFromAbove,
                                 Step_Fusible<["getDomain", "isRecomputable", "isTransient"]>]> {
  let summary = "any elementwise op";
  let description = [{
    The block takes one element of each input, widened to f32, and yields an f32 that is then
    rounded to the result type. Masks are i1 on both sides. The block holds the ops of Arithmetic.h.
    A map never rounds to float8; it can only copy it.

    An input with one row or one column is broadcast over the result. `transient` is what
    `isTransient` returns. `name` goes into kernel names.
  }];
  let arguments = (ins StrAttr:$name, Variadic<Step_Domain>:$inputs, UnitAttr:$transient);
  let results = (outs Step_Domain:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `(` $inputs `)` attr-dict `:` functional-type($inputs, results) $region
  }];
  let hasRegionVerifier = 1;
}

def Step_ConcatOp : Step_Op<"concat", [Pure, SameOperandsAndResultElementType,
                                       Step_Fusible<["getDomain", "isRowwise"]>]> {
  let summary = "its pieces side by side";
  let arguments = (ins Variadic<Step_WideDomain>:$pieces);
  let results = (outs Step_WideDomain:$result);
  let assemblyFormat = "$pieces attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns the first column of each piece.
    llvm::SmallVector<int64_t> offsets();
  }];
}

// An op that each kernel computes in registers for the elements of its result.
class Step_TransientOp<string mnemonic, list<Trait> traits = []>
    : Step_Op<mnemonic, traits # [Pure, Step_FusibleOpInterface]> {
  let extraClassDeclaration = [{
    mlir::Value getDomain() { return getResult(); }
    bool isRecomputable() { return true; }
    bool isTransient() { return true; }
    llvm::StringRef getStoreReason() { return ""; }
  }];
}

def Step_IotaOp : Step_TransientOp<"iota"> {
  let summary = "the number of each column";
  let results = (outs Step_DomainOf<[F32], "matrix of f32">:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Step_ColumnMaskOp : Step_TransientOp<"column_mask"> {
  let summary = "a mask that repeats `pattern` along each row";
  let arguments = (ins ConfinedAttr<DenseBoolArrayAttr, [DenseArrayMinCt<1>]>:$pattern);
  let results = (outs Step_DomainOf<[I1], "matrix of i1">:$result);
  let assemblyFormat = "$pattern attr-dict `:` type($result)";
}

def Step_SegmentSumOp : Step_TransientOp<"segment_sum"> {
  let summary = "for each element, the f32 sum of the segment of `size` columns that it lies in";
  let description = [{ `isSegmentSize` has the sizes that every target can sum in registers. }];
  let arguments = (ins Step_WideDomain:$input, I64Attr:$size);
  let results = (outs Step_F32Matrix:$result);
  let assemblyFormat = "$size `of` $input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Step_RowReduceOp
    : Step_UnaryOp<"row_reduce", [Step_Fusible<["isRecomputable", "needsWholeRows"]>]> {
  let summary = "the sum of each row, or its `amax` or its `max`, as one column of f32";
  let description = [{
    The kernel that computes the reduction can go on to use it. A `max` skips NaN.
  }];
  let arguments = (ins Step_WideDomain:$input, UnitAttr:$amax, UnitAttr:$max);
  let results = (outs Step_F32Matrix:$result);
  let assemblyFormat = [{
    (`amax` $amax^)? (`max` $max^)? $input attr-dict `:` functional-type(operands, results)
  }];
}

def Step_ColumnSumOp : Step_UnaryOp<"column_sum", [Step_Fusible<["acceptsPieces"]>]> {
  let summary = "the sum of each column, accumulated in f32";
  let description = [{
    With `band`, the result has a row of partial sums for each band of that many rows, so that bands
    can run in parallel. A second `column_sum` adds the partial sums. The order of the additions
    therefore depends only on the shape and the target. With `groups`, each group's bands start at
    its first row, and the second sum has a row for each group.
  }];
  let arguments = (ins
    Step_WideDomain:$input, Optional<Step_Groups>:$groups,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$band);
  let assemblyFormat = [{
    $input (`band` $band^)? (`groups` $groups^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Step_AmaxOp : Step_Op<"amax", [Pure, Step_Fusible<["acceptsPieces"]>]> {
  let summary = "the largest magnitude: NaN if any element is, and zero if there is none";
  let arguments = (ins Step_WideDomain:$input, Optional<Step_Groups>:$groups);
  let results = (outs Step_Scalar:$result);
  let assemblyFormat = "$input (`groups` $groups^ `:` type($groups))? attr-dict `:` type($input)";
}

def Step_AmaxesOp : Step_UnaryOp<"amaxes", [Step_Fusible<["acceptsPieces", "isRowwise"]>]> {
  let summary = "the amax of each row, as one column, or of each column, as one row";
  let description = [{ Tiles update the result with atomics, so only a later kernel can use it. }];
  let arguments = (ins Step_WideDomain:$input, Optional<Step_Groups>:$groups, UnitAttr:$ofColumns);
  let results = (outs Step_F32Matrix:$result);
  let assemblyFormat = [{
    (`columns` $ofColumns^)? $input (`groups` $groups^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

//===------------------------------------------------------------------------------------------===//
// Scaling and casts
//===------------------------------------------------------------------------------------------===//

def Step_StateOp : Step_Op<"state", [Pure]> {
  let summary = "the amax history of one cast, which persists from step to step";
  let description = [{
    `past` is the amax that the history gives, and `record` accumulates this step's amax. A forward
    cast writes the amax that its scale came from to `used`, which replaces `past` when the cast is
    recomputed. A state that `onlyGuesses` serves a dynamic cast, and changes no result. With
    `groups`, each of that many groups has a history of its own.
  }];
  let arguments = (ins StrAttr:$name, ConfinedAttr<I64Attr, [IntPositive]>:$history,
                       F8_AmaxRule:$rule, UnitAttr:$onlyGuesses,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$groups);
  let results = (outs Step_Scalar:$past, Step_Scalar:$record, Step_Scalar:$used);
  let assemblyFormat = "$name $rule `of` $history attr-dict";
}

def Step_ScaleOp : Step_Op<"scale", [Pure]> {
  let summary = "the scale for an amax, which each kernel that casts computes for itself";
  let description = [{
    With no `amaxes` the scale is `constant`. With one, it is `kernel.scale` of that amax, with
    `constant` as the limit. Two are a history's amax and the measured one. The history's is used
    unless it is zero or, with `recast`, its scale does not fit the measured amax.
  }];
  let arguments = (ins
    Variadic<Step_Scalar>:$amaxes, F32Attr:$constant,
    DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo, UnitAttr:$recast);
  let results = (outs Step_Scalar:$result);
  let assemblyFormat = "$constant (`over` $amaxes^)? attr-dict";
  let hasVerifier = 1;
}

def Step_CastOp : Step_Op<"cast", [Pure, AttrSizedOperandSegments,
                                   Step_Fusible<["acceptsPieces", "getMemoryInputs"]>]> {
  let summary = "a scaled, saturating cast, in one layout";
  let description = [{
    The results are the float8 matrix, its scale, and the inverse scale, which a GEMM takes. `guess`
    is a scale from the history, which is known before the input is measured and is likely to equal
    `scale`. Fusion casts with it speculatively, and it changes no result. In training the cast
    raises `record` to `amax`, the measured amax behind `scale`.
  }];
  let arguments = (ins
    Step_WideDomain:$input, Step_Scalar:$scale, Optional<Step_Scalar>:$guess,
    Optional<Step_Scalar>:$amax, Optional<Step_Scalar>:$record, Optional<Step_Groups>:$groups,
    UnitAttr:$transposed);
  let results = (outs Step_Float8Matrix:$result, Step_Scalar:$usedScale, Step_Scalar:$inverse);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $input `by` $scale (`guess` $guess^)?
    (`records` $amax^ `in` $record)? (`groups` $groups^ `:` type($groups))?
    attr-dict `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Step_BlockCastOp : Step_Op<"block_cast", [
    Pure, AttrSizedOperandSegments,
    Step_Fusible<["acceptsPieces", "getBlockShape", "getMemoryInputs", "getRowInput"]>]> {
  let summary = "a saturating cast with a scale for each block, in one layout";
  let description = [{
    `block` has the rows and columns of a block of the input, with 0 for all. The cast computes each
    block's amax itself, except for whole rows or columns, whose `amaxes` it is given. `mx` selects
    the scales of `mx32`. `usedScale` is the plain grid of scales, in the input's layout, and
    `inverse` is laid out for a GEMM as `scales` says.
  }];
  let arguments = (ins
    Step_WideDomain:$input, Optional<Step_F32Matrix>:$amaxes, Optional<Step_Groups>:$groups,
    Step_Block:$block, DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo,
    UnitAttr:$mx, UnitAttr:$transposed, Step_ScalesAttr:$scales);
  let results = (outs
    Step_Float8Matrix:$result, Step_F32Matrix:$usedScale, Step_F32Matrix:$inverse);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $input `in` $block (`over` $amaxes^)? (`groups` $groups^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

//===------------------------------------------------------------------------------------------===//
// Ops that the runtime performs
//===------------------------------------------------------------------------------------------===//

def Step_CheckEndsOp : Step_Op<"check_ends", [Pure, Step_RuntimeCall]> {
  let summary = "the groups that have these ends, which must lie in order within `rows`";
  let arguments = (ins Step_Indices:$ends, Step_ExtentAttr:$rows);
  let results = (outs Step_Groups:$result);
  let assemblyFormat = "$ends `within` $rows attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Step_RouteOp : Step_Op<"route", [Pure, Step_RuntimeCall]> {
  let summary = "an `f8.route`, whose order is two columns with an element for each choice";
  let description = [{
    `sources` has the choice that each sorted row stands for, and `places` is its inverse.
  }];
  let arguments = (ins Step_Indices:$choices, UnitAttr:$allowNone);
  let results = (outs Step_Groups:$groups, Step_Rows:$sources, Step_Rows:$places);
  let assemblyFormat = "$choices attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Step_BeginChunksOp : Step_Op<"begin_chunks", [Pure, Step_RuntimeCall]> {
  let summary = "starts a loop over chunks of `size` rows, and gives one chunk of each operand";
  let description = [{
    The chunks' rows are a dynamic dimension of their own, since the last chunk may be short. The
    body of the loop is every op with an operand or a result of that dimension. Neither this op nor
    `step.end_chunks` copies anything.
  }];
  let arguments = (ins Variadic<Step_Buffer>:$wholes, ConfinedAttr<I64Attr, [IntPositive]>:$size);
  let results = (outs Variadic<Step_Buffer>:$chunks);
  let assemblyFormat = "$size `of` $wholes attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Step_EndChunksOp : Step_Op<"end_chunks", [Pure, Step_RuntimeCall]> {
  let summary = "ends a loop over chunks, and gives what its body has computed from all of them";
  let description = [{
    The chunks of an operand with the loop's rows are put one below the other. Any other operand is
    the result of a GEMM, and is summed over the chunks. The first operand is of the first kind.
  }];
  let arguments = (ins Variadic<Step_WideDomain>:$parts);
  let results = (outs Variadic<Step_WideDomain>:$wholes);
  let assemblyFormat = "$parts attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Step_ProbeOp : Step_Op<"probe", [Step_RuntimeCall]> {
  let summary = "shows the numerics report a cast: its input, its result and its `usedScale`";
  let arguments = (ins
    StrAttr:$name, Step_WideDomain:$input, Step_Float8Matrix:$cast, Step_F32Matrix:$scale,
    Optional<Step_Groups>:$groups, Step_Block:$block, UnitAttr:$transposed);
  let assemblyFormat = "$name `(` operands `)` attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

def Step_SpreadScalesOp : Step_Op<"spread_scales", [Pure, Step_RuntimeCall]> {
  let summary = "a plain grid of scales, repeated and laid out as a GEMM's operand needs";
  let description = [{
    `scales` has an element for each `block` of a matrix of `rows` by `columns`; without it, every
    scale is 1. The operand is that matrix or, if `transposed`, its transpose. Each block of
    `layout` gets the scale of the `block` that it lies in, and padding is zero. In a tiled layout,
    a scale that is not a power of two becomes NaN.
  }];
  let arguments = (ins
    Optional<Step_F32Matrix>:$scales, Step_ExtentAttr:$rows, Step_ExtentAttr:$columns,
    Step_Block:$block, UnitAttr:$transposed, Step_ScalesAttr:$layout);
  let results = (outs Step_F32Matrix:$result);
  let assemblyFormat = [{
    (`transposed` $transposed^)? `(` $scales `)` `in` $block `of` $rows `by` $columns attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Step_GemmOp : Step_Op<"gemm", [Pure, AttrSizedOperandSegments, Step_RuntimeCall]> {
  let summary = "`lhs[m, k] * rhs[n, k]^T`, times the inverse scales, plus the bias";
  let description = [{
    A `transposed` operand is stored with `k` as its rows. Float8 operands come with their two
    `inverses`, whose layouts are in `scales` unless both are scalars. `name` appears in reports.

    `groups` share out m, and each has its own part of `rhs` and row of the bias. With `groupsDepth`
    they share out k instead, and each has its own part of the result.
  }];
  let arguments = (ins
    Step_Matrix:$lhs, Step_Matrix:$rhs, Variadic<Step_F32Matrix>:$inverses,
    Optional<Step_WideDomain>:$bias, Optional<Step_Groups>:$groups, UnitAttr:$transposedLhs,
    UnitAttr:$transposedRhs, UnitAttr:$fastAccum, OptionalAttr<StrAttr>:$name,
    OptionalAttr<Step_ScalesPair>:$scales, OptionalAttr<Step_OriginAttr>:$origin,
    UnitAttr:$groupsDepth);
  let results = (outs Step_WideDomain:$result);
  let assemblyFormat = [{
    (`transposed` $transposedLhs^)? $lhs `,` (`transposed` $transposedRhs^)? $rhs
    (`times` $inverses^ `:` type($inverses))? (`plus` $bias^ `:` type($bias))?
    (`groups` $groups^ `:` type($groups))? (`fast_accum` $fastAccum^)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Step_LaunchOp : Step_Op<"launch", [AttrSizedOperandSegments,
                                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "a call of a kernel on its results, then `updates`, `reads` and `extents`";
  let description = [{
    `updates` are written in place, so launches must keep their order. `ends` lists why fusion ended
    the kernel where it did, for `f8c explain`.
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$kernel, Step_ExtentAttr:$rows, Variadic<Step_Matrix>:$updates,
    Variadic<Step_Buffer>:$reads, OptionalAttr<Step_Extents>:$extents,
    OptionalAttr<StrArrayAttr>:$ends);
  let results = (outs Variadic<Step_Matrix>:$results);
  let assemblyFormat = [{
    $kernel `rows` $rows (`updates` `(` $updates^ `:` type($updates) `)`)? `(` $reads `)` attr-dict
    `:` functional-type($reads, $results)
  }];
}
