#ifndef F8C_PLAN_INTERFACES_TD
#define F8C_PLAN_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Plan_StepOpInterface : OpInterface<"StepOpInterface"> {
  let cppNamespace = "::f8c::plan";
  let description = [{
    One unit of work in a plan. Its operands are the buffers that it writes, then those that it
    reads.
  }];
  let methods = [
    InterfaceMethod<"Returns the call that runs the step.", "::f8c::plan::Phase", "getPhase",
      (ins), [{ return $_op.getPhase(); }]>,
    InterfaceMethod<"Returns the buffers that the step only reads.",
      "::mlir::OperandRange", "getReadBuffers", (ins), [{ return $_op.getReads(); }]>,
    InterfaceMethod<"Returns the buffers that the step writes or updates.",
      "::mlir::OperandRange", "getWrittenBuffers", (ins),
      [{ return $_op->getOperands().drop_back($_op.getReads().size()); }]>,
  ];
}

#endif
