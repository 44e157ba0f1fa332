// RUN: f8c-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expected a number, or a dimension such as d0}}
#a = #step.extent<rows>
// -----
func.func @f(%x: tensor<4xbf16>) {
  // expected-error @+1 {{expected its block to take and yield f32 for each float, and i1 for a mask}}
  %y = step.map "copy" (%x) : (tensor<4xbf16>) -> tensor<4xbf16> {
  ^bb0(%element: bf16):
    step.yield %element : bf16
  }
  return
}
// -----
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected inputs that spread to 'tensor<5xf32>', but got 'tensor<4xf32>'}}
  %y = step.map "copy" (%x) : (tensor<4xf32>) -> tensor<5xf32> {
  ^bb0(%element: f32):
    step.yield %element : f32
  }
  return
}
// -----
// expected-error @+1 {{expected every argument to be a ref or a size, but got 'f32'}}
kernel.func @k columns 4 {
^bb0(%value: f32):
}
// -----
// expected-error @+1 {{expected its block to end with 'kernel.elements'}}
kernel.func @k columns 4 {
^bb0(%ref: !kernel.ref<f32>):
  %value = kernel.read %ref
}
// -----
kernel.func @k columns 4 {
^bb0(%ref: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %ref : !kernel.ref<f32>
    // expected-error @+1 {{expected an amax to be given for whole rows or columns, and only for those}}
    %q, %scale = kernel.block_cast %x in [1, 0] {limit = 448.0 : f32} : f32 to f8E4M3FN
  }
}
// -----
kernel.func @k columns 4 {
^bb0(%ref: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %ref : !kernel.ref<f32>
    // expected-error @+1 {{expected only stores to take its results}}
    %q, %scale = kernel.block_cast %x in [1, 32] {limit = 448.0 : f32} : f32 to f8E4M3FN
    %twice = arith.addf %scale, %scale : f32
  }
}
