include "dialects/Plan/Interfaces.td"
include "dialects/Step/Base.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::f8c::plan";
  let summary = "Buffers, and the launches and GEMMs between them";
  let description = [{
    Internal. This is the readable form of an artifact's plan. lib/io/Artifact.fbs documents each
    role and attribute.
  }];
  let dependentDialects = ["::f8c::step::StepDialect"];
}

def Plan_Role : I32EnumAttr<"Role", "who owns a buffer", [
  I32EnumAttrCase<"Temporary", 0, "temporary">, I32EnumAttrCase<"Argument", 1, "argument">,
  I32EnumAttrCase<"Parameter", 2, "parameter">, I32EnumAttrCase<"Result", 3, "result">,
  I32EnumAttrCase<"ResultGradient", 4, "result_gradient">,
  I32EnumAttrCase<"Gradient", 5, "gradient">, I32EnumAttrCase<"History", 6, "history">,
  I32EnumAttrCase<"Record", 7, "record">, I32EnumAttrCase<"UsedAmax", 8, "used_amax">]> {
  let cppNamespace = "::f8c::plan";
}

def Plan_Phase : I32EnumAttr<"Phase", "the call that runs a step", [
  I32EnumAttrCase<"Forward", 0, "forward">, I32EnumAttrCase<"Backward", 1, "backward">]> {
  let cppNamespace = "::f8c::plan";
}

class Plan_Op<string mnemonic, list<Trait> traits = [HasParent<"ProgramOp">]>
    : Op<Plan_Dialect, mnemonic, traits>;

class Plan_StepOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [HasParent<"ProgramOp">, Plan_StepOpInterface]> {
  let hasVerifier = 1;
}

def Plan_ProgramOp : Plan_Op<"program", [IsolatedFromAbove, SingleBlock, NoTerminator]> {
  let summary = "one model's training step";
  let description = [{
    The block declares buffers, and lists the steps over them in a valid order: forward before
    backward, and each write before its reads.
  }];
  let hasRegionVerifier = 1;
  let arguments = (ins StrAttr:$name, OptionalAttr<DenseI64ArrayAttr>:$derivedDims);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region";
}

def Plan_BufferOp : Plan_Op<"buffer"> {
  let summary = "a matrix in device memory";
  let description = [{
    If each group has a matrix of its own here, `groups` has their number and their `GroupStrides`,
    and `groupRows` the rows that they have in all.
  }];
  let arguments = (ins
    Plan_Role:$role, OptionalAttr<StrAttr>:$name, OptionalAttr<DenseI64ArrayAttr>:$shape,
    ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$padding, UnitAttr:$zeroed,
    DefaultValuedAttr<I64Attr, "0">:$history, UnitAttr:$mostRecent, UnitAttr:$onlyGuesses,
    OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>>:$groups,
    OptionalAttr<Step_ExtentAttr>:$groupRows);
  let results = (outs Step_Buffer:$result);
  let builders = [OpBuilder<(ins "mlir::Type":$type, "Role":$role), [{
    build($_builder, $_state, type, role, {}, {}, 1, false, 0, false, false, {}, {});
  }]>];
  let assemblyFormat = "$role ($name^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Plan_ChunkOp : Plan_Op<"chunk"> {
  let summary = "the current chunk of `size` rows of a buffer, in the loop of a `step.begin_chunks`";
  let description = [{
    The steps of a loop follow each other. A GEMM among them whose result is no chunk sums it.
  }];
  let arguments = (ins Step_Buffer:$whole, ConfinedAttr<I64Attr, [IntPositive]>:$size);
  let results = (outs Step_Buffer:$result);
  let assemblyFormat = "$size `of` $whole attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Plan_LaunchOp : Plan_StepOp<"launch", [AttrSizedOperandSegments,
                                           DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "a call of a kernel on the buffers that it writes, then those that it reads";
  let description = [{
    For each write, `sources` has the positions of the reads that it depends on. `extents` and
    `ends` are as on `step.launch`.
  }];
  let arguments = (ins
    Plan_Phase:$phase, FlatSymbolRefAttr:$kernel, Step_ExtentAttr:$rows,
    Variadic<Step_Matrix>:$writes, Variadic<Step_Buffer>:$reads,
    TypedArrayAttrBase<I64ArrayAttr, "lists of positions">:$sources,
    OptionalAttr<Step_Extents>:$extents, OptionalAttr<StrArrayAttr>:$ends);
  let assemblyFormat = [{
    $phase $kernel `rows` $rows `writes` `(` $writes `)` `reads` `(` $reads `)` attr-dict
    `:` functional-type($reads, $writes)
  }];
}

def Plan_GemmOp : Plan_StepOp<"gemm"> {
  let summary = "a `step.gemm` on buffers";
  let description = [{
    `reads` are the two operands, then their inverse scales if they are float8, then any `bias`,
    then the ends of any groups.
  }];
  let arguments = (ins
    Plan_Phase:$phase, Step_Matrix:$write, Variadic<Step_Buffer>:$reads,
    UnitAttr:$transposedLhs, UnitAttr:$transposedRhs, UnitAttr:$bias, UnitAttr:$fastAccum,
    OptionalAttr<StrAttr>:$name, OptionalAttr<Step_ScalesPair>:$scales,
    OptionalAttr<Step_OriginAttr>:$origin, UnitAttr:$groupsDepth);
  let assemblyFormat = [{
    $phase `writes` `(` $write `)` `reads` `(` $reads `)` attr-dict
    `:` functional-type($reads, $write)
  }];
}

def Plan_SpreadScalesOp : Plan_StepOp<"spread_scales"> {
  let summary = "a `step.spread_scales` on buffers";
  let arguments = (ins
    Plan_Phase:$phase, Step_F32Matrix:$write, Variadic<Step_F32Matrix>:$reads,
    Step_ExtentAttr:$rows, Step_ExtentAttr:$columns, Step_Block:$block, UnitAttr:$transposed,
    Step_ScalesAttr:$layout);
  let assemblyFormat = [{
    $phase `writes` `(` $write `)` `reads` `(` $reads `)` attr-dict
    `:` functional-type($reads, $write)
  }];
}

def Plan_CheckEndsOp : Plan_StepOp<"check_ends"> {
  let summary = "a `step.check_ends` on buffers";
  let arguments = (ins Plan_Phase:$phase, Step_Groups:$write, Variadic<Step_Indices>:$reads,
                       Step_ExtentAttr:$rows);
  let assemblyFormat = [{
    $phase `writes` `(` $write `)` `reads` `(` $reads `)` attr-dict
    `:` functional-type($reads, $write)
  }];
}

def Plan_RouteOp : Plan_StepOp<"route"> {
  let summary = "a `step.route` on buffers";
  let arguments = (ins Plan_Phase:$phase, Step_Groups:$ends, Step_Rows:$sources, Step_Rows:$places,
                       Variadic<Step_Indices>:$reads, UnitAttr:$allowNone);
  let assemblyFormat = "$phase `(` operands `)` attr-dict `:` type(operands)";
}

def Plan_ProbeOp : Plan_StepOp<"probe"> {
  let summary = "a `step.probe` on buffers: a cast's input, its result and its scales";
  let description = [{ With `groups`, a fourth read has their ends unless they are equal. }];
  let arguments = (ins Plan_Phase:$phase, StrAttr:$name, Variadic<Step_Buffer>:$reads,
                       Step_Block:$block, UnitAttr:$transposed, OptionalAttr<I64Attr>:$groups);
  let assemblyFormat = "$phase $name `reads` `(` $reads `)` attr-dict `:` type($reads)";
}
