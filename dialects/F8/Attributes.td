#ifndef F8C_F8_ATTRIBUTES_TD
#define F8C_F8_ATTRIBUTES_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def F8_Dialect : Dialect {
  let name = "f8";
  let cppNamespace = "::f8c::f8";
  let summary = "Linear layers with float8 scaling recipes";
  let description = [{
    A model is one `func.func` that computes the forward pass, from which f8c derives the backward
    pass. This model is a linear layer with delayed scaling:

    ```mlir
    func.func @linear(%x: tensor<?x96xbf16> {f8.name = "x", f8.frozen})
        -> (tensor<?x80xbf16> {f8.name = "y"}) {
      %w = f8.param "fc.weight" : tensor<80x96xf32>
      %y = f8.linear %x, %w {recipe = #f8.recipe<delayed>}
          : (tensor<?x96xbf16>, tensor<80x96xf32>) -> tensor<?x80xbf16>
      return %y : tensor<?x80xbf16>
    }
    ```

    Tensors are in high precision: bf16, f16 or f32. Arguments, parameters and results may also be
    float8, and labels and expert indices are i32 or i64. Sizes need no alignment. Leading
    dimensions may be dynamic, and changing them causes no recompilation.

    | Attribute | On | Meaning |
    |---|---|---|
    | `f8.name` | An argument or result | Its name in files and the API. Defaults to `arg0`, `result0`... |
    | `f8.frozen` | An argument or result | No gradient is computed for the argument, or accepted for the result |
    | `f8.recipe` | A function or the module | The default [recipe](#recipes) (float8 configuration) of its linear layers. The innermost wins |

    Arguments, results, parameters and their gradients (`<name>.grad`) need distinct names.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class F8_Case<string name, int value, string spelling> : I32EnumAttrCase<name, value, spelling>;
class F8_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::f8c::f8";
}

def F8_Granularity : F8_Enum<"Granularity", "the elements that share a scale", [
  F8_Case<"Tensor", 0, "tensor">, F8_Case<"Row", 1, "row">,
  F8_Case<"Block1x128", 2, "block1x128">, F8_Case<"Block128x128", 3, "block128x128">,
  F8_Case<"Mx32", 4, "mx32">]>;

def F8_Scaling : F8_Enum<"Scaling", "where a scale comes from", [
  F8_Case<"Dynamic", 0, "dynamic">, F8_Case<"Delayed", 1, "delayed">,
  F8_Case<"Static", 2, "static">]>;

def F8_AmaxRule : F8_Enum<"AmaxRule", "the entry of a history that gives the amax", [
  F8_Case<"Max", 0, "max">, F8_Case<"MostRecent", 1, "most_recent">]>;

def F8_Preset : F8_Enum<"Preset", "a named recipe", [
  F8_Case<"Tensorwise", 0, "tensorwise">, F8_Case<"Delayed", 1, "delayed">,
  F8_Case<"Rowwise", 2, "rowwise">, F8_Case<"RowwiseWithGwHp", 3, "rowwise_with_gw_hp">,
  F8_Case<"Blockwise", 4, "blockwise">, F8_Case<"Mxfp8", 5, "mxfp8">,
  F8_Case<"TensorwisePow2", 6, "tensorwise_pow2">,
  F8_Case<"DelayedSaturating", 7, "delayed_saturating">, F8_Case<"None", 8, "none">]>;

def F8_Use : F8_Enum<"Use", "an operand of one of a linear layer's GEMMs", [
  F8_Case<"Input", 0, "input">, F8_Case<"Weight", 1, "weight">,
  F8_Case<"GradOutput", 2, "grad_output">,
  F8_Case<"InputForGradWeight", 3, "input_for_grad_weight">,
  F8_Case<"WeightForGradInput", 4, "weight_for_grad_input">,
  F8_Case<"GradOutputForGradWeight", 5, "grad_output_for_grad_weight">]>;

def F8_GemmKind : F8_Enum<"GemmKind", "one of a linear layer's GEMMs", [
  F8_Case<"Output", 0, "gemm_output">, F8_Case<"GradInput", 1, "gemm_grad_input">,
  F8_Case<"GradWeight", 2, "gemm_grad_weight">]>;

class F8_Attr<string name, string spelling> : AttrDef<F8_Dialect, name> {
  let mnemonic = spelling;
  let hasCustomAssemblyFormat = 1;
}
class F8_Key<string type> : OptionalParameter<"std::optional<" # type # ">">;

def F8_CastAttr : F8_Attr<"Cast", "cast"> {
  let summary = "how a tensor is scaled and rounded to float8";
  let description = [{
    A `#f8.cast` says how a tensor is scaled and rounded to float8.
    [Numerics](numerics.md#scales-and-casts) gives the formulas.

    ```mlir
    #f8.cast<dtype = f8E5M2, scaling = delayed, history = 1024, margin = 1>
    ```

    | Key | Meaning | Default |
    |---|---|---|
    | `dtype` | `f8E4M3FN` or `f8E5M2` | `f8E4M3FN` |
    | `granularity` | The elements that share a scale: `tensor`, `row`, `block1x128`, `block128x128` or `mx32`. The last block may be partial | `tensor` |
    | `scaling` | `dynamic`, or at `tensor` granularity also `delayed` or `static` | `dynamic` |
    | `scale` | The scale of a `static` cast: a positive finite f32 | 1.0 |
    | `history` | The length of a `delayed` cast's amax history | 16 |
    | `amax` | The history entry to use: `max` or `most_recent` | `max` |
    | `recast` | Whether a `delayed` cast is [repeated](numerics.md#delayed-scaling) when its scale does not fit the tensor | `true` |
    | `margin` | Divides the scale by 2^`margin` | 0 |
    | `power_of_two` | Rounds the scale down to a power of two | `false` |

    `margin` and `power_of_two` do not affect `static` or `mx32` casts.
  }];
  let parameters = (ins
    OptionalParameter<"mlir::Type">:$dtype, F8_Key<"Granularity">:$granularity,
    F8_Key<"Scaling">:$scaling, OptionalParameter<"mlir::FloatAttr">:$scale,
    F8_Key<"int64_t">:$history, F8_Key<"AmaxRule">:$amax, F8_Key<"int64_t">:$margin,
    F8_Key<"bool">:$powerOfTwo, F8_Key<"bool">:$recast);
  let genVerifyDecl = 1;
}

def F8_GemmAttr : F8_Attr<"Gemm", "gemm"> {
  let summary = "how one GEMM of a linear layer runs";
  let description = [{
    In a recipe, `gemm_output`, `gemm_grad_input` and `gemm_grad_weight` each accept these keys:

    | Key | Meaning | Default |
    |---|---|---|
    | `fast_accum` | Faster, less accurate accumulation, where the device supports it for these scales | On for `gemm_output` only |
    | `high_precision` | Skips the float8 casts. Both operands have the type of `x` | Set by the preset |
    | `dtype` | The GEMM's output type. For `gemm_output`, it must be the op's result type | The type of `y`, `x` and `w`, respectively |
  }];
  let parameters = (ins
    F8_Key<"bool">:$fastAccum, F8_Key<"bool">:$highPrecision,
    OptionalParameter<"mlir::Type">:$dtype);
  let genVerifyDecl = 1;
}

def F8_RecipeAttr : F8_Attr<"Recipe", "recipe"> {
  let summary = "the casts and GEMM settings of a linear layer";
  let description = [{
    A recipe configures the casts and GEMMs of a linear layer. It names a preset, then overrides
    individual keys:

    ```mlir
    #f8.recipe<delayed, input = <history = 1>, gemm_grad_weight = <high_precision = true>>
    ```

    The presets use these scale granularities for the operands of the layer's three GEMMs:

    | Preset | Output: x, w | Gradient of x: dy, w | Gradient of w: dy, x | Types and scales |
    |---|---|---|---|---|
    | `tensorwise` | tensor, tensor | tensor, tensor | tensor, tensor | dy is e5m2, the rest e4m3 |
    | `rowwise` | row, row | row, row | row, row | e4m3, powers of two |
    | `rowwise_with_gw_hp` | row, row | row, tensor | High precision | e4m3, powers of two |
    | `blockwise` | 1x128, 128x128 | 1x128, 128x128 | 1x128, 1x128 | e4m3, powers of two |
    | `mxfp8` | mx32, mx32 | mx32, mx32 | mx32, mx32 | e4m3 |
    | `none` | High precision | High precision | High precision | The bf16 baseline |

    Three more presets modify `tensorwise`: `tensorwise_pow2` sets `power_of_two = true`, `delayed`
    sets `scaling = delayed`, and `delayed_saturating` is `delayed` with `recast = false`.

    Rows and blocks run along the GEMM's reduction dimension. Each tensor feeds two GEMMs, and both
    of its layouts are cast from the high-precision values. Overrides use these names:

    | GEMM | Left operand | Right operand |
    |---|---|---|
    | `gemm_output` | `input` | `weight` |
    | `gemm_grad_input` | `grad_output` | `weight_for_grad_input` |
    | `gemm_grad_weight` | `grad_output_for_grad_weight` | `input_for_grad_weight` |

    Each operand accepts the keys of [a cast](#casts). `input`, `weight` and `grad_output` configure
    both uses of their tensor, and the longer names override only the second use. A GEMM cannot have
    two e5m2 operands, and its pair of granularities must appear in a preset, in either order.
  }];
  // The overrides are indexed by Use and by GemmKind, and are null where absent.
  let parameters = (ins
    "Preset":$preset, ArrayRefParameter<"CastAttr">:$casts, ArrayRefParameter<"GemmAttr">:$gemms);
  let genVerifyDecl = 1;
}

#endif
