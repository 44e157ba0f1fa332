// What the passes ask of an op, so that none of them keeps a list of ops.

#ifndef F8C_STEP_INTERFACES_TD
#define F8C_STEP_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Step_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::f8c::step";
}

// Interfaces.h defines these.
def Step_View : Step_Trait<"View">;
def Step_RuntimeCall : Step_Trait<"RuntimeCall">;

def Step_FusibleOpInterface : OpInterface<"FusibleOpInterface"> {
  let cppNamespace = "::f8c::step";
  let description = [{
    An op that a fused kernel computes while it iterates over the elements of one matrix. The
    defaults describe an op that reads each element of its first operand once, and whose results
    later kernels can only load from memory.
  }];
  let methods = [
    InterfaceMethod<"Returns the matrix over whose elements a kernel iterates to compute the op.",
      "::mlir::Value", "getDomain", (ins), [{}], [{ return $_op->getOperand(0); }]>,
    InterfaceMethod<[{
        Returns whether a kernel has the op's single result in registers, so that users can be fused
        with the op and compute it again in place of a load.
      }], "bool", "isRecomputable", (ins), [{}], [{ return false; }]>,
    InterfaceMethod<[{
        Returns whether a recomputable op is too cheap to be worth storing, so that each kernel that
        needs it computes it again.
      }], "bool", "isTransient", (ins), [{}], [{ return false; }]>,
    InterfaceMethod<[{
        Returns whether each row's result and its place depend on that row alone. Only such an op
        can share a kernel with ops that cut the rows into other groups than it does.
      }], "bool", "isRowwise", (ins), [{}], [{ return $_op.isRecomputable(); }]>,
    InterfaceMethod<"Returns whether the kernel's tile must span whole rows.",
      "bool", "needsWholeRows", (ins), [{}], [{ return false; }]>,
    InterfaceMethod<[{
        Returns the rows and columns of the domain that share one result of a reduction inside the
        op, with 0 for all. The kernel buffers the elements of a block that spans several rows.
      }], "::std::array<int64_t, 2>", "getBlockShape", (ins), [{}], [{ return {1, 1}; }]>,
    InterfaceMethod<[{
        Returns whether a domain that is a `step.concat` can be processed piece by piece, each in a
        kernel of its own, so that the concat is never materialized.
      }], "bool", "acceptsPieces", (ins), [{}], [{ return false; }]>,
    InterfaceMethod<[{
        Returns a one-column matrix whose element the op needs for each row, or null. Like the
        domain, it may be computed in the same kernel.
      }], "::mlir::Value", "getRowInput", (ins), [{}], [{ return {}; }]>,
    InterfaceMethod<"Returns the values that earlier kernels must have finished in memory.",
      "::llvm::SmallVector<::mlir::Value>", "getMemoryInputs", (ins), [{}], [{ return {}; }]>,
    InterfaceMethod<[{
        Returns why the result is stored although only kernels read it, as `f8c explain` prints it.
        The reason is empty if fusion decides that case by case.
      }], "::llvm::StringRef", "getStoreReason">,
  ];
}

def Step_LaunchableOpInterface : OpInterface<"LaunchableOpInterface"> {
  let cppNamespace = "::f8c::step";
  let description = [{ A symbol that `step.launch` and `plan.launch` may call. }];
  let methods = [
    InterfaceMethod<"Returns what a launch must pass, or nothing if a symbol does not resolve.",
      "::std::optional<::f8c::step::Signature>", "getSignature",
      (ins "::mlir::SymbolTableCollection &":$symbols)>,
  ];
}

#endif
