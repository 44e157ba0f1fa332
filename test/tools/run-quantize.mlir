// A result that takes no gradient still turns a run into a step, which advances delayed state.
// RUN: %tensors write %t.in arg0=F32:1,2:7,-3.5 result0.grad=F32:1,2:0
// RUN: f8c run %s --inputs %t.in --output %t.out --save-state %t.state
// RUN: %tensors print %t.out | FileCheck %s
// RUN: %tensors print %t.state | FileCheck %s --check-prefix=STATE

// CHECK: arg0.grad F32 [1, 2] 0 0
// CHECK: result0 F8_E4M3 [1, 2] 126 246
// STATE: f/quantize.0 F32 [2] 7 0
func.func @f(%x: tensor<1x2xf32>) -> tensor<1x2xf8E4M3FN> {
  %q, %s = f8.quantize %x {cast = #f8.cast<scaling = delayed, history = 2>}
      : (tensor<1x2xf32>) -> (tensor<1x2xf8E4M3FN>, tensor<f32>)
  return %q : tensor<1x2xf8E4M3FN>
}
