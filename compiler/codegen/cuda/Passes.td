include "mlir/Pass/PassBase.td"

def ChooseSchedulePass : Pass<"f8-cuda-schedule", "mlir::ModuleOp"> {
  let summary = "Choose how each kernel is divided among a GPU's blocks and threads";
  let description = [{
    Sets `cuda.schedule` on every `kernel.func`, and changes nothing else. It runs after horizontal
    fusion, since the parts of a bundle must agree on the size of a cluster. A kernel's `tiling`,
    which autotuning sets, selects a variant of the default schedule.
  }];
  let options = [Option<"target", "target", "std::string", "\"sm_90\"", "The GPU to schedule for">];
  let dependentDialects = ["CudaDialect"];
}
