// Summaries and descriptions, here and in Attributes.td, are the reference in docs/dialect.md.

include "dialects/F8/Attributes.td"
include "dialects/F8/Interfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def F8_WideTensor : RankedTensorOf<[BF16, F16, F32], [], "ranked tensor">;
def F8_Float8Tensor : RankedTensorOf<[F8E4M3FN, F8E5M2], [], "ranked tensor">;
def F8_FloatTensor : RankedTensorOf<[BF16, F16, F32, F8E4M3FN, F8E5M2], [], "ranked tensor">;
def F8_F32Tensor : RankedTensorOf<[F32], [], "ranked tensor">;
def F8_IndexTensor : RankedTensorOf<[I32, I64], [], "ranked tensor">;
def F8_I32Tensor : RankedTensorOf<[I32], [], "ranked tensor">;

def F8_NoUnknownAttributes : NativeOpTrait<"NoUnknownAttributes"> {
  let cppNamespace = "::f8c::f8";
}

class F8_Op<string mnemonic, list<Trait> traits = []>
    : Op<F8_Dialect, mnemonic, traits # [F8_NoUnknownAttributes]>;

def F8_ParamOp : F8_Op<"param"> {
  let summary = "a parameter that the caller binds by name";
  let description = [{
    The shape is static, and the type may be more precise than the activations'. To tie weights, use
    the value twice.

    ```mlir
    %w = f8.param "fc.weight" {frozen} : tensor<80x96xf32>
    %b = f8.param "fc.bias" {f32_gradient} : tensor<80xbf16>
    ```

    `frozen` skips the gradient. With `f32_gradient`, the gradient is written and accumulated in
    f32, whatever the parameter's type. A float8 parameter must be `frozen`, and reaches a linear
    layer through `f8.dequantize`.
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$frozen, UnitAttr:$f32_gradient);
  let results = (outs F8_FloatTensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def F8_LinearOp : F8_Op<"linear", [Pure, F8_LinearOpInterface]> {
  let summary = "`x w^T + b`, with operands cast as the recipe says";
  let description = [{
    `x` is `[..., in]`, `w` is `[out, in]` and the optional `b` is `[out]`. With `transposed`, `w`
    and its gradient are stored as `[in, out]`, which adds no copy and changes no cast. `recipe`
    defaults to the enclosing `f8.recipe`, or else `tensorwise`.
  }];
  let arguments = (ins
    F8_WideTensor:$input, F8_WideTensor:$weight, Optional<F8_WideTensor>:$bias,
    OptionalAttr<F8_RecipeAttr>:$recipe, UnitAttr:$transposed);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = [{
    $input `,` $weight (`,` $bias^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def F8_GroupedLinearOp : F8_Op<"grouped_linear", [
    Pure, DeclareOpInterfaceMethods<F8_LinearOpInterface, ["getGroups"]>]> {
  let summary = "an `f8.linear` with a separate weight matrix for each expert";
  let description = [{
    `w` is `[E, out, in]`, and the optional bias is `[E, out]`. The leading dimensions of `x` are
    flattened into rows. `ends` holds the group offsets, as in `torch._grouped_mm`: where each
    expert's rows end. No scale or amax history spans two groups. `recipe` and `transposed` are as
    on `f8.linear`. [Experts](experts.md) shows a complete layer.

    ```mlir
    %y = f8.grouped_linear %x, %w, %ends {recipe = #f8.recipe<rowwise>}
        : (tensor<?x96xbf16>, tensor<4x80x96xbf16>, tensor<4xi32>) -> tensor<?x80xbf16>
    ```

    A group may have any size, and an empty group has zero gradients. Rows past the last offset are
    ignored, and are zero in the result and in the gradient of `x`. The call fails if the offsets
    decrease or exceed the row count.
  }];
  let arguments = (ins
    F8_WideTensor:$input, F8_WideTensor:$weight, F8_IndexTensor:$ends,
    Optional<F8_WideTensor>:$bias, OptionalAttr<F8_RecipeAttr>:$recipe, UnitAttr:$transposed);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = [{
    $input `,` $weight `,` $ends (`,` $bias^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def F8_LinearCrossEntropyOp : F8_Op<"linear_cross_entropy", [Pure, F8_LinearOpInterface]> {
  let summary = "PyTorch's `cross_entropy` of `x w^T`, computed in [chunks of logits](loss.md)";
  let description = [{
    `x` is `[..., in]`, `w` is `[vocabulary, in]`, and `labels` is a function argument of shape
    `[...]`.

    ```mlir
    %loss = f8.linear_cross_entropy %x, %w, %labels {recipe = #f8.recipe<rowwise>}
        : (tensor<?x96xbf16>, tensor<80x96xf32>, tensor<?xi64>) -> tensor<f32>
    ```

    | Attribute | Meaning | Default |
    |---|---|---|
    | `recipe`, `transposed` | As on `f8.linear`. The logits have the type of `x`, or the `dtype` of `gemm_output` | |
    | `ignore_index` | The label of tokens to ignore | -100 |
    | `reduction` | `"mean"` over the remaining tokens, or `"sum"` | `"mean"` |
    | `soft_cap` | A number c. Each logit z becomes `c * tanh(z / c)` | No cap |
    | `chunk` | Tokens per chunk, a multiple of 16 | 2048, halved until a chunk has at most 2^28 logits or 128 tokens |

    An out-of-range label gives NaN for the loss, the gradient of `w` and that token's gradient. If
    every token is ignored, the mean is NaN and the gradients are zero.
  }];
  let arguments = (ins
    F8_WideTensor:$input, F8_WideTensor:$weight, F8_IndexTensor:$labels,
    OptionalAttr<F8_RecipeAttr>:$recipe, UnitAttr:$transposed,
    DefaultValuedAttr<I64Attr, "-100">:$ignore_index,
    DefaultValuedStrAttr<StrAttr, "mean">:$reduction,
    OptionalAttr<AnyAttrOf<[F64Attr, F32Attr, I64Attr]>>:$soft_cap, OptionalAttr<I64Attr>:$chunk);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = [{
    $input `,` $weight `,` $labels attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    mlir::Value getBias() { return {}; }
    int64_t getVocabulary() { return getWeight().getType().getDimSize(getTransposed() ? 1 : 0); }
    /// Returns `soft_cap` as a number.
    std::optional<float> getCap();
    /// Returns `chunk`, or its default.
    int64_t getChunkRows();
  }];
}

def F8_RouteOp : F8_Op<"route", [Pure]> {
  let summary = "sorts the tokens' expert choices by expert";
  let description = [{
    `choices` is `[..., k]` and holds each token's k expert indices. The result `ends` holds one
    group offset per expert. The result `order` describes a stable sort, and is for use only by
    `f8.dispatch` and `f8.combine`.

    ```mlir
    %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<4xi32>, tensor<?x2xi32>)
    %rows = f8.dispatch %x, %order : (tensor<?x96xbf16>, tensor<?x2xi32>) -> tensor<?x2x96xbf16>
    %y = f8.combine %rows, %order : (tensor<?x2x96xbf16>, tensor<?x2xi32>) -> tensor<?x96xbf16>
    ```

    An out-of-range index makes the call fail. For expert parallelism, `allow_none` permits an index
    equal to the number of experts, whose row is placed past the last offset.
  }];
  let arguments = (ins F8_IndexTensor:$choices, UnitAttr:$allow_none);
  let results = (outs F8_I32Tensor:$ends, F8_I32Tensor:$order);
  let assemblyFormat = "$choices attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class F8_RoutedOp<string mnemonic> : F8_Op<mnemonic, [Pure]> {
  let arguments = (ins F8_WideTensor:$input, F8_I32Tensor:$order);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input `,` $order attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_DispatchOp : F8_RoutedOp<"dispatch"> {
  let summary = "gathers a row of `x` for each choice, sorted by expert";
  let description = [{
    `x` has one row per token, `[..., d]`, or per choice, `[..., k, d]` (router weights have d = 1).
    The result has shape `[..., k, d]`, but is a flat list of sorted rows. The rows are copied only
    if they are returned, split, or read by a `high_precision` GEMM.
  }];
}

def F8_CombineOp : F8_RoutedOp<"combine"> {
  let summary = "sums each token's sorted rows, giving `[..., d]`";
  let description = [{
    The rows are added in the order of the token's choices, so the sum is deterministic. The
    gradient of `f8.dispatch` is summed the same way.
  }];
}

def F8_QuantizeOp : F8_Op<"quantize", [Pure]> {
  let summary = "[Casts](#casts) a matrix to float8, and returns the scale too";
  let description = [{
    `%scale` is the f32 factor that `x` was multiplied by. It has rank 0 at `tensor` granularity,
    and otherwise is a matrix with one element per block. The op has no gradient.

    ```mlir
    %q, %scale = f8.quantize %x {cast = #f8.cast<dtype = f8E5M2>, name = "fc.input"}
        : (tensor<?x75xbf16>) -> (tensor<?x75xf8E5M2>, tensor<f32>)
    ```

    `name` identifies the cast in the scaling state and in reports, and defaults to `quantize.0`,
    `quantize.1` and so on.

    At `tensor` granularity, an optional second operand (`tensor<f32>`) replaces the measured amax
    of `x`, for both dynamic and delayed scaling. If each rank casts its shard of a matrix with the
    all-reduced amax, the result is bit-identical to casting the whole matrix.
  }];
  let arguments = (ins
    F8_WideTensor:$input, Optional<F8_F32Tensor>:$amax, OptionalAttr<F8_CastAttr>:$cast,
    OptionalAttr<StrAttr>:$name);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$scale);
  let assemblyFormat = "$input (`,` $amax^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_DequantizeOp : F8_Op<"dequantize", [Pure]> {
  let summary = "`q * scale`: passes an already quantized tensor to a linear layer";
  let description = [{
    The result is never materialized: the layer's GEMMs
    [read `q` directly](numerics.md#pre-quantized-operands) and skip the recipe's cast. The result
    can therefore only be the input or weight of `f8.linear`, or the weight of
    `f8.linear_cross_entropy`, and every GEMM that reads it must be float8.

    ```mlir
    %q = f8.param "fc.weight" {frozen} : tensor<256x384xf8E4M3FN>
    %scale = f8.param "fc.weight_scale_inv" {frozen} : tensor<2x3xf32>
    %w = f8.dequantize %q, %scale
        : (tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<256x384xbf16>
    ```

    The scale follows the convention of checkpoints, so pass `1.0 / scale` for the results of
    `f8.quantize`.

    | Scale shape, for `q` of `[R, C]` | Granularity | Allowed recipes |
    |---|---|---|
    | `[]`, `[1]`, `[1, 1]` | Tensor | Any |
    | `[R, 1]`, or `[R]` if static | Row | Any |
    | `[1, C]` | Column | Any |
    | `[ceil(R / 128), ceil(C / 128)]` | 128x128 | `blockwise`, `mxfp8` |
    | `[R, ceil(C / 128)]` | 1x128 | `blockwise`, `mxfp8`, if no backward GEMM reads `q` |
    | `[R, ceil(C / 32)]` | 1x32 | `mxfp8`, if no backward GEMM reads `q` |

    For a layer's input, R may be dynamic or stand for several dimensions.

    The `power_of_two` attribute asserts that every scale is a power of two. `mxfp8` requires it,
    and it speeds up `rowwise` and `blockwise` on some devices. If the assertion is false, a GEMM
    with MX scales returns NaN, and a CPU GEMM may round `q * scale` to bf16.

    The scale gets no gradient. If `q` is an unfrozen argument, it gets the result's gradient, in
    the result's type (a straight-through estimator).
  }];
  let arguments = (ins F8_Float8Tensor:$input, F8_F32Tensor:$scale, UnitAttr:$power_of_two);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input `,` $scale attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns the rows and columns that share a scale, with 0 for all.
    std::array<int64_t, 2> getBlock();
  }];
}

class F8_ActivationOp<string mnemonic> : F8_Op<mnemonic, [Pure, SameOperandsAndResultType]> {
  let arguments = (ins F8_WideTensor:$input);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def F8_ReluOp : F8_ActivationOp<"relu"> {
  let summary = "zero where `x <= 0`, and otherwise `x`";
  let description = [{
    A NaN stays NaN and passes its gradient through. All activations match PyTorch's.

    ```mlir
    %y = f8.relu %x : tensor<?x96xbf16>
    ```
  }];
}

def F8_SigmoidOp : F8_ActivationOp<"sigmoid"> {
  let summary = "`1 / (1 + exp(-x))`";
}

def F8_SiluOp : F8_ActivationOp<"silu"> {
  let summary = "`x * sigmoid(x)`";
}

def F8_GeluOp : F8_ActivationOp<"gelu"> {
  let summary = "`x` times the standard normal CDF of `x`";
  let description = [{
    `approximate` defaults to `"none"`. `{approximate = "tanh"}` selects PyTorch's tanh
    approximation.
  }];
  let arguments = (ins F8_WideTensor:$input, DefaultValuedStrAttr<StrAttr, "none">:$approximate);
  let hasVerifier = 1;
}

def F8_StopGradientOp : F8_ActivationOp<"stop_gradient"> {
  let summary = "returns `x` and blocks its gradient, like PyTorch's `detach`";
  let description = [{
    The op costs no kernel or copy. Other uses of `x` keep their gradients.
  }];
}

class F8_NormOp<string mnemonic> : F8_Op<mnemonic, [Pure]> {
  let arguments = (ins F8_WideTensor:$input, Variadic<F8_WideTensor>:$affine, F64Attr:$eps);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = [{
    operands `` custom<NormAttributes>(attr-dict) `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def F8_RmsNormOp : F8_NormOp<"rms_norm"> {
  let summary = "`x / sqrt(mean(x^2) + eps) * weight + bias`, over the last dimension";
  let description = [{
    The operands after `x` are optional: a weight vector, then a bias vector. `eps` is required,
    because PyTorch's two norms have different defaults.

    ```mlir
    %n = f8.rms_norm %x, %weight {eps = 1.0e-5}
        : (tensor<?x96xbf16>, tensor<96xf32>) -> tensor<?x96xbf16>
    ```
  }];
}

def F8_LayerNormOp : F8_NormOp<"layer_norm"> {
  let summary = "`f8.rms_norm` of `x - mean(x)`, with the same operands and attributes";
}

def F8_BroadcastOp : F8_Op<"broadcast", [Pure]> {
  let summary = "broadcasts the first operand to the shape and element type of the second";
  let description = [{
    NumPy's rules apply, but a dynamic dimension must match at run time. The first operand may be a
    scalar, including f64. The second operand's values are not read.

    ```mlir
    %b = f8.broadcast %bias, %y : (tensor<96xf32>, tensor<?x96xbf16>) -> tensor<?x96xbf16>
    ```
  }];
  let arguments = (ins AnyTypeOf<[BF16, F16, F32, F64, F8_WideTensor]>:$input, F8_WideTensor:$like);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input `,` $like attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_SplitOp : F8_Op<"split", [Pure]> {
  let summary = "splits the whole last dimension into slices, sized by the result types";
  let description = [{
    A slice is copied only if it is returned, used as a bias, read by a `high_precision` GEMM, or
    broadcast along some leading dimensions.

    ```mlir
    %gate, %up = f8.split %both : (tensor<?x96xbf16>) -> (tensor<?x48xbf16>, tensor<?x48xbf16>)
    ```
  }];
  let arguments = (ins F8_WideTensor:$input);
  let results = (outs Variadic<F8_WideTensor>:$slices);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_ConcatOp : F8_Op<"concat", [Pure]> {
  let summary = "concatenates along the last dimension";
  let description = [{
    The operands must have the same element type and leading dimensions. Kernels write each operand
    directly into the result.

    ```mlir
    %both = f8.concat %gate, %up : (tensor<?x48xbf16>, tensor<?x48xbf16>) -> tensor<?x96xbf16>
    ```
  }];
  let arguments = (ins Variadic<F8_WideTensor>:$pieces);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$pieces attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_ReshapeOp : F8_Op<"reshape", [Pure]> {
  let summary = "reshapes the trailing static dimensions";
  let description = [{
    Dimensions up to and including the last dynamic dimension cannot change. Ops on the reshaped
    tensor [still fuse](#fusing-per-head-ops).

    ```mlir
    %heads = f8.reshape %x : (tensor<?x96xbf16>) -> tensor<?x3x32xbf16>
    ```
  }];
  let arguments = (ins F8_WideTensor:$input);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
