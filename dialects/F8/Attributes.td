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
    A model is the forward pass, as one `func.func` over tensors of bf16, f16 or f32. f8c derives
    the backward pass. Leading dimensions may be dynamic, and a new size compiles nothing. No size
    has to be a multiple of anything. Arguments, parameters and results may also be float8,
    and labels and the arguments that route tokens to experts are i32 or i64.

    ```mlir
    func.func @linear(%x: tensor<?x96xbf16> {f8.name = "x", f8.frozen})
        -> (tensor<?x80xbf16> {f8.name = "y"}) {
      %w = f8.param "fc.weight" : tensor<80x96xf32>
      %y = f8.linear %x, %w {recipe = #f8.recipe<delayed>}
          : (tensor<?x96xbf16>, tensor<80x96xf32>) -> tensor<?x80xbf16>
      return %y : tensor<?x80xbf16>
    }
    ```

    | Attribute | On | Meaning |
    |---|---|---|
    | `f8.name` | An argument or result | Its name in files and the API; else `arg0`, `result0`... |
    | `f8.frozen` | An argument or result | An argument gets no gradient, and a result takes none. The work that only that gradient needed is left out |
    | `f8.recipe` | A function or the module | The recipe of each linear layer that has none. A function's comes before the module's |

    All names, those of parameters too, and each name followed by `.grad`, must differ.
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
    `#f8.cast` takes these keys in any order. The first value is the default. A key that has no
    effect on its cast gets a warning.

    | Key | Values |
    |---|---|
    | `dtype` | `f8E4M3FN`, `f8E5M2`; also spelled `e4m3` and `e5m2`, or as in PyTorch |
    | `granularity` | `tensor`, `row`, `block1x128`, `block128x128`, `mx32` |
    | `scaling` | `dynamic`, `delayed`, `static`. The last two need `tensor` |
    | `scale` | For `static`: 1.0, or any positive finite f32, used as given |
    | `history` | For `delayed`: 16 steps, or any number from 1 |
    | `amax` | For `delayed`: the history's `max`, or its `most_recent` |
    | `recast` | For `delayed`: `true` [casts again](numerics.md#delayed-scaling) if the history does not fit the tensor. `false` trusts the history, and saturates |
    | `margin` | 0, or more. It does not affect `static` or `mx32` |
    | `power_of_two` | `false`, `true`. It does not affect `static` or `mx32` |

    The last block may be short. The scale multiplies:
    `scale = FMAX / max(amax, 1e-12) * 2^-margin`, with its mantissa cleared under `power_of_two`.
    For `mx32` it is `2^-ceil(log2(amax * (1 / FMAX)))`, and at most 2^127. FMAX is 448 for e4m3,
    and 57344 for e5m2. All zeros have a finite scale, and a non-finite amax gives a NaN scale.

    ```mlir
    #f8.cast<dtype = f8E5M2, scaling = delayed, history = 1024, margin = 1>
    ```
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
    In a recipe, `gemm_output`, `gemm_grad_input` and `gemm_grad_weight` each take these keys:

    | Key | Meaning | Default |
    |---|---|---|
    | `fast_accum` | A faster, coarser sum, if the device and scale mode have one | See below |
    | `high_precision` | No cast; both operands are in the type of `x` | The preset's |
    | `dtype` | The type that the GEMM writes | That of `y`, `x` and `w` |

    `fast_accum` is on by default for `gemm_output` only. A gradient is returned in its GEMM's
    `dtype`, and that of `gemm_output` must be the op's result type.
  }];
  let parameters = (ins
    F8_Key<"bool">:$fastAccum, F8_Key<"bool">:$highPrecision,
    OptionalParameter<"mlir::Type">:$dtype);
  let genVerifyDecl = 1;
}

def F8_RecipeAttr : F8_Attr<"Recipe", "recipe"> {
  let summary = "the casts and GEMM settings of a linear layer";
  let description = [{
    A recipe is a preset, then overrides that merge onto it key by key:

    ```mlir
    #f8.recipe<delayed, input = <history = 1>, gemm_grad_weight = <high_precision = true>>
    ```

    | Preset | Output: x, w | Gradient of x: dy, w | Gradient of w: dy, x | Types and scales |
    |---|---|---|---|---|
    | `tensorwise` | tensor, tensor | tensor, tensor | tensor, tensor | dy is e5m2, the rest e4m3 |
    | `tensorwise_pow2` | The same | The same | The same | `tensorwise`, with `power_of_two = true` |
    | `delayed` | The same | The same | The same | `tensorwise`, with `scaling = delayed` |
    | `delayed_saturating` | The same | The same | The same | `delayed`, with `recast = false` |
    | `rowwise` | row, row | row, row | row, row | e4m3, powers of two |
    | `rowwise_with_gw_hp` | row, row | row, tensor | High precision | e4m3, powers of two |
    | `blockwise` | 1x128, 128x128 | 1x128, 128x128 | 1x128, 1x128 | e4m3, powers of two |
    | `mxfp8` | mx32, mx32 | mx32, mx32 | mx32, mx32 | e4m3 |
    | `none` | High precision | High precision | High precision | The bf16 baseline |

    Rows and blocks run along the dimension that the GEMM sums over, so each layout of a tensor is
    cast from the wide values. A linear layer has three GEMMs, and each tensor takes part in two:

    | GEMM | Left operand | Right operand |
    |---|---|---|
    | `gemm_output` | `input` | `weight` |
    | `gemm_grad_input` | `grad_output` | `weight_for_grad_input` |
    | `gemm_grad_weight` | `grad_output_for_grad_weight` | `input_for_grad_weight` |

    Each operand takes the keys of a cast. `input`, `weight` and `grad_output` set them for both
    uses of their tensor, and the longer names then set the second use alone. No GEMM may have two
    e5m2 operands, or a pair of granularities that no preset has in either order.
  }];
  // The overrides are indexed by Use and by GemmKind, and are null where absent.
  let parameters = (ins
    "Preset":$preset, ArrayRefParameter<"CastAttr">:$casts, ArrayRefParameter<"GemmAttr">:$gemms);
  let genVerifyDecl = 1;
}

#endif
