include "dialects/F8/Attributes.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Step_Dialect : Dialect {
  let name = "step";
  let cppNamespace = "::f8c::step";
  let summary = "A training step over matrices, forward and backward";
  let description = [{
    Internal. Every tensor has rank 2 at most and is seen as `[rows, columns]`: rank 1 is one row,
    and rank 0 one element. A type with a dynamic dimension carries its size as a `#step.extent`,
    so equal types mean equal sizes at run time.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Step_ExtentAttr : AttrDef<Step_Dialect, "Extent"> {
  let mnemonic = "extent";
  let summary = "a size in terms of the model's dynamic dimensions";
  let description = [{ `#step.extent<d0 * d1 * 4 ceildiv 128>` }];
  let parameters = (ins "int64_t":$factor, ArrayRefParameter<"unsigned">:$dims, "int64_t":$divisor);
  let hasCustomAssemblyFormat = 1;
}

def Step_ScalesAttr : AttrDef<Step_Dialect, "Scales"> {
  let mnemonic = "scales";
  let summary = "where a GEMM finds the inverse scales of an operand";
  let description = [{ lib/io/Artifact.fbs says what each part means. }];
  let parameters = (ins
    DefaultValuedParameter<"int64_t", "0">:$rows, DefaultValuedParameter<"int64_t", "0">:$depth,
    DefaultValuedParameter<"int64_t", "1">:$padding, DefaultValuedParameter<"bool", "false">:$byDepth,
    DefaultValuedParameter<"bool", "false">:$tiled,
    DefaultValuedParameter<"bool", "false">:$powersOfTwo);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Step_OriginAttr : AttrDef<Step_Dialect, "Origin"> {
  let mnemonic = "origin";
  let summary = "the parameter that a GEMM's right operand is cast or rounded from";
  let description = [{ lib/io/Artifact.fbs says what each part means. }];
  let parameters = (ins
    "unsigned":$argument, DefaultValuedParameter<"unsigned", "0">:$cast,
    DefaultValuedParameter<"bool", "false">:$transposed, DefaultValuedParameter<"int64_t", "0">:$rows,
    DefaultValuedParameter<"int64_t", "0">:$columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Step_Scalar : 0DTensorOf<[F32]>,
    BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getF32Type())">;

class Step_Op<string mnemonic, list<Trait> traits = []> : Op<Step_Dialect, mnemonic, traits>;

def Step_BackwardOp : Step_Op<"backward", [SingleBlock]> {
  let summary = "the backward pass, which reads forward values directly";
  let description = [{
    Its block takes a gradient for each result of the function that is not marked `step.no_grad`,
    and yields one for each argument that is not frozen.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Step_YieldOp : Step_Op<"yield", [Pure, Terminator, ParentOneOf<["BackwardOp", "MapOp"]>]> {
  let summary = "the values of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Step_LinearGradOp : Step_Op<"linear_grad", [Pure]> {
  let summary = "the gradient of a linear layer's input or weight";
  let arguments = (ins
    F8_GemmKind:$kind, AnyRankedTensor:$gradOutput, AnyRankedTensor:$input,
    AnyRankedTensor:$weight, F8_RecipeAttr:$recipe, UnitAttr:$transposed);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $kind $gradOutput `of` $input `,` $weight attr-dict `:` functional-type(operands, results)
  }];
}

def Step_MapOp : Step_Op<"map", [Pure, SingleBlock, IsolatedFromAbove]> {
  let summary = "any elementwise op";
  let description = [{
    The block takes one element of each input, widened to f32, and yields an f32 that is then
    rounded to the result type. Masks are i1 on both sides. An input with one row or one column is
    spread over the result. A `transient` map is never worth storing, so each kernel that needs it
    computes it. `name` is for people, and kernel names.
  }];
  let arguments = (ins StrAttr:$name, Variadic<AnyRankedTensor>:$inputs, UnitAttr:$transient);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name `(` $inputs `)` attr-dict `:` functional-type($inputs, results) $region";
  let hasRegionVerifier = 1;
}

class Step_UnaryOp<string mnemonic> : Step_Op<mnemonic, [Pure]> {
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
}

def Step_BroadcastOp : Step_UnaryOp<"broadcast"> {
  let summary = "one row, one column or one element, spread and rounded to the result type";
}

def Step_SliceOp : Step_UnaryOp<"slice"> {
  let summary = "a view of the columns from `offset` on";
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$offset);
  let assemblyFormat = "$input `from` $offset attr-dict `:` functional-type(operands, results)";
}

class Step_RunsOp<string mnemonic> : Step_UnaryOp<mnemonic> {
  let arguments = (ins AnyRankedTensor:$input, Step_ExtentAttr:$run, Step_ExtentAttr:$copies);
  let assemblyFormat = [{
    $input `run` $run `copies` $copies attr-dict `:` functional-type(operands, results)
  }];
}

def Step_RepeatOp : Step_RunsOp<"repeat"> {
  let summary = "a view in which each `run` of rows stands `copies` times in succession";
}

def Step_ReduceRepeatsOp : Step_RunsOp<"reduce_repeats"> {
  let summary = "a view that adds `copies` successive runs of rows in f32: the gradient of `repeat`";
  let description = [{
    Each sum is split into `parts` runs, of which run p takes every `parts`-th copy from p on, so
    that they can be added side by side. A second `reduce_repeats` finishes it.
  }];
  let arguments = (ins AnyRankedTensor:$input, Step_ExtentAttr:$run, Step_ExtentAttr:$copies,
                       DefaultValuedAttr<I64Attr, "1">:$parts);
}

def Step_ConcatOp : Step_Op<"concat", [Pure]> {
  let summary = "its pieces side by side: the gradient of a split";
  let arguments = (ins Variadic<AnyRankedTensor>:$pieces);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$pieces attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    /// The first column of each piece.
    llvm::SmallVector<int64_t> offsets();
  }];
}

def Step_RowReduceOp : Step_UnaryOp<"row_reduce"> {
  let summary = "the sum of each row, or its `amax`, as one column of f32";
  let description = [{ A kernel finishes it, and can go on to use it. }];
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$amax);
  let assemblyFormat = "(`amax` $amax^)? $input attr-dict `:` functional-type(operands, results)";
}

def Step_ColumnSumOp : Step_UnaryOp<"column_sum"> {
  let summary = "the sum of each column, in f32";
  let description = [{
    With `band`, the result has a row for each band of that many rows, so that bands can run side by
    side; a second `column_sum` finishes it. The order of the additions is thereby fixed by the
    shape and the target alone.
  }];
  let arguments = (ins AnyRankedTensor:$input, OptionalAttr<I64Attr>:$band);
  let assemblyFormat = "$input (`band` $band^)? attr-dict `:` functional-type(operands, results)";
}

def Step_AmaxOp : Step_Op<"amax", [Pure]> {
  let summary = "the largest magnitude: NaN if any element is, and zero if there is none";
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs Step_Scalar:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Step_AmaxesOp : Step_UnaryOp<"amaxes"> {
  let summary = "the amax of each row, as one column, or of each column, as one row";
  let description = [{ Tiles raise it side by side, so only a later kernel can use it. }];
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$ofColumns);
  let assemblyFormat = "(`columns` $ofColumns^)? $input attr-dict `:` functional-type(operands, results)";
}

def Step_StateOp : Step_Op<"state", [Pure]> {
  let summary = "what one cast remembers from step to step";
  let description = [{
    `past` is the amax that its history gives, and `record` is where this step's amax collects. A
    forward cast writes the amax that its scale came from to `used`, which replaces `past` when the
    cast is recomputed. A state that `onlyGuesses` changes no result.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$history, F8_AmaxRule:$rule, UnitAttr:$onlyGuesses);
  let results = (outs Step_Scalar:$past, Step_Scalar:$record, Step_Scalar:$used);
  let assemblyFormat = "$name $rule `of` $history attr-dict";
}

def Step_ScaleOp : Step_Op<"scale", [Pure]> {
  let summary = "the scale for an amax, which is never stored";
  let description = [{
    With no `amaxes` it is `constant`. With two, they are a history's and the measured one, and it
    uses the history's unless that is zero or, with `recast`, does not fit the measured one. Each
    kernel that needs a scale computes it.
  }];
  let arguments = (ins
    Variadic<Step_Scalar>:$amaxes, F32Attr:$constant,
    DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo, UnitAttr:$recast);
  let results = (outs Step_Scalar:$result);
  let assemblyFormat = "$constant (`over` $amaxes^)? attr-dict";
}

def Step_CastOp : Step_Op<"cast", [Pure, AttrSizedOperandSegments]> {
  let summary = "a scaled, saturating cast, in one layout";
  let description = [{
    Beside the float8 matrix it gives its scale and the inverse, which a GEMM takes. `guess` is a
    scale that is known before the input is measured and is likely to be right; it changes no
    result. When the cast runs in training, it raises `record` to `amax`.
  }];
  let arguments = (ins
    AnyRankedTensor:$input, Step_Scalar:$scale, Optional<Step_Scalar>:$guess,
    Optional<Step_Scalar>:$amax, Optional<Step_Scalar>:$record, UnitAttr:$transposed);
  let results = (outs AnyRankedTensor:$result, Step_Scalar:$usedScale, Step_Scalar:$inverse);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $input `by` $scale (`guess` $guess^)?
    (`records` $amax^ `in` $record)? attr-dict `:` type($input) `to` type($result)
  }];
}

def Step_BlockCastOp : Step_Op<"block_cast", [Pure]> {
  let summary = "a saturating cast with a scale for each block, in one layout";
  let description = [{
    `block` has the rows and columns of a block of the input, with 0 for all. The cast measures its
    blocks itself, unless they are whole rows or columns, which come with `amaxes`. `mx` asks for the
    scales of `mx32`. `usedScale` is the plain grid of scales, in the input's layout, and `inverse` is
    laid out for a GEMM as `scales` says.
  }];
  let arguments = (ins
    AnyRankedTensor:$input, Optional<AnyRankedTensor>:$amaxes, DenseI64ArrayAttr:$block,
    DefaultValuedAttr<I64Attr, "0">:$margin, UnitAttr:$powerOfTwo, UnitAttr:$mx,
    UnitAttr:$transposed, Step_ScalesAttr:$scales);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$usedScale, AnyRankedTensor:$inverse);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $input `in` $block (`over` $amaxes^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

def Step_ProbeOp : Step_Op<"probe"> {
  let summary = "shows the numerics report a cast: its input, its result and its `usedScale`";
  let arguments = (ins
    StrAttr:$name, AnyRankedTensor:$input, AnyRankedTensor:$cast, AnyRankedTensor:$scale,
    DenseI64ArrayAttr:$block, UnitAttr:$transposed);
  let assemblyFormat = "$name `(` operands `)` attr-dict `:` type(operands)";
}

def Step_GemmOp : Step_Op<"gemm", [Pure, AttrSizedOperandSegments]> {
  let summary = "`lhs[m, k] * rhs[n, k]^T`, times the inverse scales, plus the bias";
  let description = [{
    A `transposed` operand is stored with `k` as its rows. `scales` has a `#step.scales` for each
    operand, unless both inverses are scalars. `name` is for people.
  }];
  let arguments = (ins
    AnyRankedTensor:$lhs, AnyRankedTensor:$rhs, Variadic<AnyRankedTensor>:$inverses,
    Optional<AnyRankedTensor>:$bias, UnitAttr:$transposedLhs, UnitAttr:$transposedRhs,
    UnitAttr:$fastAccum, OptionalAttr<StrAttr>:$name, OptionalAttr<ArrayAttr>:$scales,
    OptionalAttr<Step_OriginAttr>:$origin);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    (`transposed` $transposedLhs^)? $lhs `,` (`transposed` $transposedRhs^)? $rhs
    (`times` $inverses^ `:` type($inverses))? (`plus` $bias^ `:` type($bias))?
    (`fast_accum` $fastAccum^)? attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

def Step_LaunchOp : Step_Op<"launch", [AttrSizedOperandSegments]> {
  let summary = "a call of a kernel on its results, then `updates`, `reads` and `extents`";
  let description = [{
    `updates` are written in place, so launches keep their order. `ends` tells people why the kernel
    takes in no more.
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$kernel, Step_ExtentAttr:$rows, Variadic<AnyRankedTensor>:$updates,
    Variadic<AnyRankedTensor>:$reads, OptionalAttr<ArrayAttr>:$extents,
    OptionalAttr<StrArrayAttr>:$ends);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernel `rows` $rows (`updates` `(` $updates^ `:` type($updates) `)`)? `(` $reads `)` attr-dict
    `:` functional-type($reads, $results)
  }];
}
