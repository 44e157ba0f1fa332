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
    The language that users write: the forward pass of a model, as a `func.func` over tensors of
    bf16, f16 or f32. `f8.name` names an argument or a result, and `f8.frozen` marks an argument
    that needs no gradient.
  }];
  let useDefaultAttributePrinterParser = 1;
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
  F8_Case<"Blockwise", 4, "blockwise">, F8_Case<"Mxfp8", 5, "mxfp8">, F8_Case<"None", 6, "none">]>;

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
    Keys come in any order, and each may be absent. The scale multiplies:
    `scale = FMAX / max(amax, 1e-12) * 2^-margin`, with its mantissa cleared under `power_of_two`.
    An all-zero tensor therefore has a finite scale, and a non-finite amax gives a NaN scale.

    ```mlir
    #f8.cast<dtype = f8E5M2, scaling = delayed, history = 1024, margin = 1>
    ```
  }];
  let parameters = (ins
    OptionalParameter<"mlir::Type">:$dtype, F8_Key<"Granularity">:$granularity,
    F8_Key<"Scaling">:$scaling, OptionalParameter<"mlir::FloatAttr">:$scale,
    F8_Key<"int64_t">:$history, F8_Key<"AmaxRule">:$amax, F8_Key<"int64_t">:$margin,
    F8_Key<"bool">:$powerOfTwo);
  let genVerifyDecl = 1;
}

def F8_GemmAttr : F8_Attr<"Gemm", "gemm"> {
  let summary = "how one GEMM of a linear layer runs";
  let parameters = (ins
    F8_Key<"bool">:$fastAccum, F8_Key<"bool">:$highPrecision,
    OptionalParameter<"mlir::Type">:$dtype);
  let genVerifyDecl = 1;
}

def F8_RecipeAttr : F8_Attr<"Recipe", "recipe"> {
  let summary = "the casts and GEMM settings of a linear layer";
  let description = [{
    A preset, then overrides that merge onto it key by key.

    ```mlir
    #f8.recipe<delayed, input = <history = 1>, gemm_grad_weight = <high_precision = true>>
    ```
  }];
  // The overrides are indexed by Use and by GemmKind, and are null where absent.
  let parameters = (ins
    "Preset":$preset, ArrayRefParameter<"CastAttr">:$casts, ArrayRefParameter<"GemmAttr">:$gemms);
  let genVerifyDecl = 1;
}

#endif
