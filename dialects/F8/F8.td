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
    Its shape is static, and its type may be wider than that of the activations. A `frozen`
    parameter gets no gradient, and none of the work that only its gradient needed is done. With
    `f32_gradient` its gradient is f32, whatever its own type: GEMMs and sums then write and add to
    it without rounding to a narrower one. To tie weights, use the value twice. A float8 parameter
    must be `frozen`, and reaches a linear layer through `f8.dequantize`.

    ```mlir
    %w = f8.param "fc.weight" {frozen} : tensor<80x96xf32>
    %b = f8.param "fc.bias" {f32_gradient} : tensor<80xbf16>
    ```
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$frozen, UnitAttr:$f32_gradient);
  let results = (outs F8_FloatTensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def F8_LinearOp : F8_Op<"linear", [Pure, F8_LinearOpInterface]> {
  let summary = "`x w^T + b`, with operands cast as the recipe says";
  let description = [{
    `x` is `[..., in]`, `w` is `[out, in]` and `b` is `[out]`. The product accumulates in f32 and
    is divided by the scales. The bias is rounded to the result type and added, and the sum rounds
    once. The bias is optional. The default recipe is the `f8.recipe` of the function or module, or
    else `tensorwise`. With `transposed`, `w` and its gradient are stored as `[in, out]`, which
    costs no copy and changes no cast.

    ```mlir
    %y = f8.linear %x, %w {recipe = #f8.recipe<delayed>}
        : (tensor<?x96xbf16>, tensor<80x96xf32>) -> tensor<?x80xbf16>
    ```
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
  let summary = "an `f8.linear` for each group of rows, with a matrix of its own";
  let description = [{
    `w` is `[E, out, in]`, and a bias is `[E, out]`. The leading dimensions of `x` count as one list
    of rows, and `ends` has the end of each expert's rows in it, as for `torch._grouped_mm`. No
    scale, block or amax history spans two groups. A group has any size; an empty one's gradients
    are zero. Rows past the last end are never read into a result, and get zeros in the result and
    in the gradient of `x`. If the ends fall or pass the rows, the call fails. `recipe` and
    `transposed` are as on `f8.linear`. [Experts](experts.md) has a whole layer.

    ```mlir
    %y = f8.grouped_linear %x, %w, %ends {recipe = #f8.recipe<rowwise>}
        : (tensor<?x96xbf16>, tensor<4x80x96xbf16>, tensor<4xi32>) -> tensor<?x80xbf16>
    ```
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
  let summary = "PyTorch's `cross_entropy` of `x w^T`, whose logits never exist whole";
  let description = [{
    `x` is `[..., in]`, `w` is `[vocabulary, in]`, and `labels` is an argument `[...]`. A label
    outside the vocabulary, other than `ignore_index`, makes the loss NaN, and with it the gradients
    of `w` and of that token. The mean over no labels is NaN, and its gradients are zero.
    [The loss](loss.md) has the rest.

    ```mlir
    %loss = f8.linear_cross_entropy %x, %w, %labels {recipe = #f8.recipe<rowwise>}
        : (tensor<?x96xbf16>, tensor<80x96xf32>, tensor<?xi64>) -> tensor<f32>
    ```

    | Attribute | Meaning | Default |
    |---|---|---|
    | `recipe`, `transposed` | As on `f8.linear`. The logits have the type of `x`, or the `dtype` of `gemm_output` | |
    | `ignore_index` | The label of the tokens that do not count | -100 |
    | `reduction` | `"mean"` over the tokens that count, or `"sum"` | `"mean"` |
    | `soft_cap` | A number c, which turns each logit z into `c * tanh(z / c)` | No cap |
    | `chunk` | The tokens whose logits exist at once: a multiple of 16 | 2048, halved until a chunk has at most 2^28 logits or 128 tokens |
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
  let summary = "sorts the experts that the tokens have chosen";
  let description = [{
    `choices` is `[..., k]`, with the numbers of each token's k experts. The size of `ends` gives
    the number of experts. `order` is only for `f8.dispatch` and `f8.combine`. The sort is stable,
    so an expert's rows are in the order of their tokens. A choice that names no expert makes the
    call fail. With `allow_none` it may equal the number of experts, as under expert parallelism,
    and its row then lies past the last end.

    ```mlir
    %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<4xi32>, tensor<?x2xi32>)
    ```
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
  let summary = "a row of `x` for each choice, sorted by expert";
  let description = [{
    `x` has a row for each token, `[..., d]`, or for each choice, `[..., k, d]`, as the router's
    weights do with a `d` of 1. The result is `[..., k, d]`, but its leading dimensions only count
    its rows. Kernels read those rows in place; only a `high_precision` GEMM, a split or a result
    needs a copy.

    ```mlir
    %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<4xi32>, tensor<?x2xi32>)
    %rows = f8.dispatch %x, %order : (tensor<?x96xbf16>, tensor<?x2xi32>) -> tensor<?x2x96xbf16>
    ```
  }];
}

def F8_CombineOp : F8_RoutedOp<"combine"> {
  let summary = "for each token, the sum of its sorted rows";
  let description = [{
    The rows are added in f32, in the order of the token's choices, and the sum rounds once. The
    gradient of `f8.dispatch` is such a sum too, so a run repeats bit for bit.

    ```mlir
    %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<4xi32>, tensor<?x2xi32>)
    %y = f8.combine %rows, %order : (tensor<?x2x96xbf16>, tensor<?x2xi32>) -> tensor<?x96xbf16>
    ```
  }];
}

def F8_QuantizeOp : F8_Op<"quantize", [Pure]> {
  let summary = "a scaled, saturating cast of a matrix, with no gradient";
  let description = [{
    `%q` is `f32(x) * scale`, rounded to nearest even. A finite `x` saturates at the largest float8
    value; NaN and infinity become NaN. `%scale` is the f32 multiplier that was used: of rank 0 at
    `tensor` granularity, and otherwise a matrix with an element for each block.

    ```mlir
    %q, %scale = f8.quantize %x {cast = #f8.cast<dtype = f8E5M2>}
        : (tensor<?x75xbf16>) -> (tensor<?x75xf8E5M2>, tensor<f32>)
    ```

    At `tensor` granularity, a second operand of one f32 stands in for the amax of `x`: a delayed
    cast checks its history against it and records it, and a static cast ignores it. Ranks that each
    hold some rows of a matrix, and pass the maximum of their amaxes, get exactly the bytes and the
    scale of a cast of the whole. `name` is the name of the cast's history in the scaling state, and
    of the cast in reports; by default these are `quantize.0`, `quantize.1` and so on.

    ```mlir
    %q, %scale = f8.quantize %x, %amax {cast = #f8.cast<scaling = delayed>, name = "fc.input"}
        : (tensor<?x75xbf16>, tensor<f32>) -> (tensor<?x75xf8E4M3FN>, tensor<f32>)
    ```
  }];
  let arguments = (ins
    F8_WideTensor:$input, Optional<F8_F32Tensor>:$amax, OptionalAttr<F8_CastAttr>:$cast,
    OptionalAttr<StrAttr>:$name);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$scale);
  let assemblyFormat = "$input (`,` $amax^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_DequantizeOp : F8_Op<"dequantize", [Pure]> {
  let summary = "`q * scale`, as a linear layer's input or weight that is float8 already";
  let description = [{
    The result is never computed: the layer's GEMMs take the codes of `q` as they are, in place of
    the recipe's cast. So it may only be the input or the weight of `f8.linear`, or the weight of
    `f8.linear_cross_entropy`, and each GEMM that reads it must be float8. The scale multiplies, as
    in a checkpoint. For the results of
    `f8.quantize` pass `1.0 / scale` in f32, which is bit-identical to what a GEMM would get.

    ```mlir
    %q = f8.param "fc.weight" {frozen} : tensor<256x384xf8E4M3FN>
    %scale = f8.param "fc.weight_scale_inv" {frozen} : tensor<2x3xf32>
    %w = f8.dequantize %q, %scale
        : (tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<256x384xbf16>
    ```

    | Shape of the scale, for `q` of `[R, C]` | One scale for | Recipes |
    |---|---|---|
    | `[]`, `[1]`, `[1, 1]` | The tensor | Any |
    | `[R, 1]`, or `[R]` if static | A row | Any |
    | `[1, C]` | A column | Any |
    | `[ceil(R / 128), ceil(C / 128)]` | 128 x 128 | `blockwise`, `mxfp8` |
    | `[R, ceil(C / 128)]` | 1 x 128 | `blockwise`, `mxfp8`, if no gradient's GEMM reads it |
    | `[R, ceil(C / 32)]` | 1 x 32 | `mxfp8`, likewise |

    An input's rows may be dynamic, or several dimensions; its scale then has the same ones, or is
    one element. [Numerics](numerics.md#operands-that-are-float8-already) says how each GEMM applies
    the scales. `power_of_two` promises that every scale is a power of two, which `mxfp8` requires
    and which makes `rowwise` and `blockwise` faster on some devices. If the promise is broken, a
    GEMM that takes MX scales gives NaN, and the CPU's may round `q * scale` to bf16.

    No gradient flows to the scale. If `q` is an argument that is not frozen, its gradient is that
    of the result (a straight-through estimator), and has the result's type.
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
    NaN stays NaN, and passes its gradient. This and the other activations are PyTorch's.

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
  let summary = "`x` times the standard normal distribution function of `x`";
  let description = [{
    `approximate` is `"none"` by default, or `"tanh"` for
    `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`.

    ```mlir
    %y = f8.gelu %x {approximate = "tanh"} : tensor<?x96xbf16>
    ```
  }];
  let arguments = (ins F8_WideTensor:$input, DefaultValuedStrAttr<StrAttr, "none">:$approximate);
  let hasVerifier = 1;
}

def F8_StopGradientOp : F8_ActivationOp<"stop_gradient"> {
  let summary = "`x` itself, through which no gradient flows";
  let description = [{
    It is PyTorch's `detach`, and costs no kernel or copy. Other uses of `x` keep their gradients.

    ```mlir
    %y = f8.stop_gradient %x : tensor<?x96xbf16>
    ```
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
  let summary = "`x / sqrt(mean(x^2) + eps) * gain + shift`";
  let description = [{
    Over the last dimension. After `x` comes nothing, a gain, or a gain and a shift, each as long as
    that dimension. `eps` has no default, because those of PyTorch's two norms differ. All of it is
    computed in f32, and the result rounds once.

    ```mlir
    %n = f8.rms_norm %x, %gain {eps = 1.0e-5}
        : (tensor<?x96xbf16>, tensor<96xf32>) -> tensor<?x96xbf16>
    ```
  }];
}

def F8_LayerNormOp : F8_NormOp<"layer_norm"> {
  let summary = "`rms_norm` of `x - mean(x)`";
  let description = [{
    ```mlir
    %n = f8.layer_norm %x, %gain, %shift {eps = 1.0e-5}
        : (tensor<?x96xbf16>, tensor<96xf32>, tensor<96xf32>) -> tensor<?x96xbf16>
    ```
  }];
}

def F8_BroadcastOp : F8_Op<"broadcast", [Pure]> {
  let summary = "a scalar or a tensor, spread and rounded to the type of `like`";
  let description = [{
    Dimensions line up from the last, as in NumPy. Each of the first operand's is 1 or equals that
    of `like`, the second; a dynamic one must equal it at run time. The values of `like` are not
    read. A scalar may also be f64.

    ```mlir
    %gains = f8.broadcast %gain, %y : (tensor<96xf32>, tensor<?x96xbf16>) -> tensor<?x96xbf16>
    ```
  }];
  let arguments = (ins AnyTypeOf<[BF16, F16, F32, F64, F8_WideTensor]>:$input, F8_WideTensor:$like);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input `,` $like attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def F8_SplitOp : F8_Op<"split", [Pure]> {
  let summary = "consecutive slices of the last dimension, as wide as their types say";
  let description = [{
    They cover all of it, and kernels read them in place. Only a slice that is returned, that is a
    bias, or that is the operand of a `high_precision` GEMM or of a broadcast along some leading
    dimensions, is copied.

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
  let summary = "its operands side by side along the last dimension";
  let description = [{
    They have one element type, and the same leading dimensions. Kernels write each piece, or its
    cast, straight into its place.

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
  let summary = "the same elements in the same order, with the last dimensions regrouped";
  let description = [{
    The dimensions up to the last dynamic one must stay. Splits, concats, broadcasts and norms of
    the new last dimension still run in the kernels that go over whole tokens, which is how
    [RoPE and a norm for each head](#blocks-and-heads) fuse.

    ```mlir
    %heads = f8.reshape %x : (tensor<?x96xbf16>) -> tensor<?x3x32xbf16>
    ```
  }];
  let arguments = (ins F8_WideTensor:$input);
  let results = (outs F8_WideTensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
