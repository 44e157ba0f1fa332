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

// CHECK-LABEL: @stop_gradient_leaves_no_op
// CHECK-NEXT: %[[A:.*]] = f8.linear %arg0, %arg1
// CHECK-NEXT: %[[B:.*]] = f8.linear %arg0, %arg1
// CHECK-NEXT: %[[C:.*]] = f8.relu %arg0
// CHECK-NEXT: step.backward
// CHECK-NEXT: ^bb0(%[[DA:[^:]*]]: {{[^%]*}}%[[DB:[^:]*]]:
// CHECK-NEXT: %[[DX:.*]] = step.linear_grad gemm_grad_input %[[DB]]
// CHECK-NEXT: %[[DW:.*]] = step.linear_grad gemm_grad_weight %[[DA]]
// CHECK-NEXT: step.yield %[[DX]], %[[DW]]
// CHECK: return %[[A]], %[[B]], %[[C]]
func.func @stop_gradient_leaves_no_op(%x: !x, %w: !w) -> (!x, !x, !x) {
  %fixed_x = f8.stop_gradient %x : !x
  %fixed_w = f8.stop_gradient %w : !w
  %a = f8.linear %fixed_x, %w : (!x, !w) -> !x
  %b = f8.linear %x, %fixed_w : (!x, !w) -> !x
  %active = f8.relu %x : !x
  %c = f8.stop_gradient %active : !x
  return %a, %b, %c : !x, !x, !x
}

// CHECK-LABEL: @a_frozen_result_takes_no_gradient
// CHECK: ^bb0(%[[DY:[^:]*]]: tensor<300x4xbf16>):
// CHECK-NEXT: step.map "relu_grad"(%[[DY]], %arg0)
// CHECK-NOT: step.linear_grad
// CHECK: step.map "zeros"()
func.func @a_frozen_result_takes_no_gradient(%x: !x, %w: !w) -> (!x {f8.frozen}, !x) {
  %a = f8.linear %x, %w : (!x, !w) -> !x
  %y = f8.relu %x : !x
  return %a, %y : !x, !x
}

// CHECK-LABEL: @a_widened_gain_is_summed_in_its_own_type
// CHECK: %[[BANDS:.*]] = step.column_sum {{.*}} -> tensor<3x4xf32>
// CHECK-NEXT: %[[DG:.*]] = step.column_sum %[[BANDS]] {{.*}} -> tensor<4xbf16>
// CHECK-NEXT: step.yield %[[DG]] :
func.func @a_widened_gain_is_summed_in_its_own_type(%x: tensor<300x4xf32> {f8.frozen},
                                                    %gain: tensor<4xbf16>) -> tensor<300x4xf32> {
  %wide = arith.extf %gain : tensor<4xbf16> to tensor<4xf32>
  %gains = f8.broadcast %wide, %x : (tensor<4xf32>, tensor<300x4xf32>) -> tensor<300x4xf32>
  %y = arith.mulf %x, %gains : tensor<300x4xf32>
  return %y : tensor<300x4xf32>
}
