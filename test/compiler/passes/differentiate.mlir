// RUN: f8c-opt %s -f8-flatten -f8-differentiate | FileCheck %s

!x = tensor<300x4xbf16>
!w = tensor<4x4xbf16>

// CHECK-LABEL: @linear
// CHECK: step.backward
// CHECK-NEXT: ^bb0(%[[DY:.*]]: tensor<300x4xbf16>)
// CHECK-NEXT: %[[DX:.*]] = step.linear_grad gemm_grad_input %[[DY]] of %arg0, %arg1 {{.*}} -> tensor<300x4xbf16>
// CHECK-NEXT: %[[DW:.*]] = step.linear_grad gemm_grad_weight %[[DY]] of %arg0, %arg1 {{.*}} -> tensor<4x4xf32>
// CHECK-NEXT: %[[BANDS:.*]] = step.column_sum %[[DY]] {{.*}} -> tensor<3x4xf32>
// CHECK-NEXT: %[[DB:.*]] = step.column_sum %[[BANDS]] {{.*}} -> tensor<4xf16>
// CHECK-NEXT: step.yield %[[DX]], %[[DW]], %[[DB]]
func.func @linear(%x: !x, %w: !w, %b: tensor<4xf16>) -> !x {
  %y = f8.linear %x, %w, %b {recipe = #f8.recipe<tensorwise, gemm_grad_weight = <dtype = f32>>}
      : (!x, !w, tensor<4xf16>) -> !x
  return %y : !x
}

// CHECK-LABEL: @frozen_tensors_cost_nothing
// CHECK: ^bb0
// CHECK-NEXT: %[[DW:.*]] = step.linear_grad gemm_grad_weight
// CHECK-NEXT: step.yield %[[DW]] :
func.func @frozen_tensors_cost_nothing(%x: !x {f8.frozen}, %v: !w {f8.frozen}, %w: !w) -> !x {
  %h = f8.linear %x, %v : (!x, !w) -> !x
  %a = f8.relu %h : !x
  %y = f8.linear %a, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @parts_add_up_in_program_order
// CHECK: ^bb0(%[[DY:.*]]: tensor<300x4xbf16>)
// CHECK-NEXT: %[[RELU:.*]] = step.map "relu_grad"(%[[DY]], %arg0)
// CHECK: step.map "addf"(%[[RELU]], %[[DY]])
func.func @parts_add_up_in_program_order(%x: !x) -> !x {
  %a = f8.relu %x : !x
  %y = arith.addf %x, %a : !x
  return %y : !x
}

// CHECK-LABEL: @nothing_flows_through_quantize
// CHECK: step.backward {
// CHECK-NEXT: step.map "zeros"()
func.func @nothing_flows_through_quantize(%x: !x) -> tensor<f32> {
  %q, %s = f8.quantize %x : (!x) -> (tensor<300x4xf8E4M3FN>, tensor<f32>)
  return %s : tensor<f32>
}
