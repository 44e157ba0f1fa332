// The step dialect's attributes and type constraints, which the plan dialect also uses.

#ifndef F8C_STEP_BASE_TD
#define F8C_STEP_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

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
  let description = [{
    The product of `factor` and the dynamic dimensions `dims`, over `divisor`, rounded up:
    `#step.extent<d0 * d1 * 4 ceildiv 128>`.
  }];
  let parameters = (ins "int64_t":$factor, ArrayRefParameter<"unsigned">:$dims, "int64_t":$divisor);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Step_ScalesAttr : AttrDef<Step_Dialect, "Scales"> {
  let mnemonic = "scales";
  let summary = "the layout of the inverse scales of a GEMM's operand";
  let description = [{
    One scale covers `rows` rows of the operand and `depth` elements along k, with 0 for all. The
    scales are a matrix of f32 with a row for each block of rows, or with `byDepth` for each block
    along k. Its rows begin at multiples of `padding`. `tiled` scales are exponent bytes instead, in
    the order of cuBLASLt's MX mode.
  }];
  let parameters = (ins
    DefaultValuedParameter<"int64_t", "0">:$rows, DefaultValuedParameter<"int64_t", "0">:$depth,
    DefaultValuedParameter<"int64_t", "1">:$padding,
    DefaultValuedParameter<"bool", "false">:$byDepth,
    DefaultValuedParameter<"bool", "false">:$tiled,
    DefaultValuedParameter<"bool", "false">:$powersOfTwo);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Step_OriginAttr : AttrDef<Step_Dialect, "Origin"> {
  let mnemonic = "origin";
  let summary = "the parameter that a GEMM's right operand is cast or rounded from";
  let description = [{
    Sharding uses it to make the operand from each rank's rows of the parameter. `argument` is the
    parameter's position, and `cast` numbers its casts; two layouts of one cast share a number.
    `rows` and `columns` of the parameter share a scale, with 0 for all.
  }];
  let parameters = (ins
    "unsigned":$argument, DefaultValuedParameter<"unsigned", "0">:$cast,
    DefaultValuedParameter<"bool", "false">:$transposed,
    DefaultValuedParameter<"int64_t", "0">:$rows, DefaultValuedParameter<"int64_t", "0">:$columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Step_Extents : TypedArrayAttrBase<Step_ExtentAttr, "array of extents">;
def Step_ScalesPair
    : ConfinedAttr<TypedArrayAttrBase<Step_ScalesAttr, "array of scale layouts">, [ArrayCount<2>]>;

// The rows and columns that share a scale, with 0 for all.
def Step_Block : ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>;

class Step_MatrixOf<list<Type> elements, string summary, list<Pred> more = []>
    : Type<And<[CPred<"::f8c::step::isMatrix($_self)">,
                SubstLeaves<"$_self", "::mlir::getElementTypeOrSelf($_self)",
                            AnyTypeOf<elements>.predicate>] # more>,
           summary, "::mlir::RankedTensorType">;

// Kernels iterate over matrices whose columns are static. Only transposes have dynamic ones.
class Step_DomainOf<list<Type> elements, string summary>
    : Step_MatrixOf<elements, summary # " with static columns",
                    [CPred<"::f8c::step::hasStaticWidth($_self)">]>;

// A "wide" float is one that is not float8.
defvar Step_WideTypes = [BF16, F16, F32];
defvar Step_Float8Types = [F8E4M3FN, F8E5M2];

def Step_Matrix : Step_MatrixOf<Step_WideTypes # Step_Float8Types, "matrix of floats">;
def Step_Buffer
    : Step_MatrixOf<Step_WideTypes # Step_Float8Types # [I32, I64], "matrix of floats or integers">;
def Step_Indices : Step_DomainOf<[I32, I64], "matrix of i32 or i64">;
def Step_Rows : Step_DomainOf<[I32], "matrix of i32">;
// See Groups.h.
def Step_Groups : Step_DomainOf<[I32], "list of i32">;
def Step_Float8Matrix : Step_MatrixOf<Step_Float8Types, "matrix of float8">;
def Step_F32Matrix : Step_MatrixOf<[F32], "matrix of f32">;
def Step_WideDomain : Step_DomainOf<Step_WideTypes, "matrix of bf16, f16 or f32">;
def Step_FloatDomain : Step_DomainOf<Step_WideTypes # Step_Float8Types, "matrix of floats">;
def Step_Domain : Step_DomainOf<Step_WideTypes # Step_Float8Types # [I1], "matrix of floats or i1">;

def Step_Scalar : Step_MatrixOf<[F32], "tensor<f32>", [HasAnyRankOfPred<[0]>]>,
    BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getF32Type())">;

#endif
