// The two cases of the example in compiler/fusion/Passes.h.
// RUN: f8c-opt %s -split-input-file -f8-pipeline=emit=fuse | FileCheck %s

// CHECK-LABEL: func.func @recomputed(
// CHECK-SAME: %[[H:[a-z0-9]+]]: tensor<8x4xbf16>
// CHECK-NEXT: %[[M:.*]] = step.launch @relu_amax rows <8> (%[[H]]) {{.*}} -> tensor<f32>
// CHECK-NEXT: step.launch @relu_cast rows <8> (%[[H]], %[[M]]) {{.*}} -> (tensor<8x4xf8E4M3FN>, tensor<f32>, tensor<4x8xf8E4M3FN>, tensor<f32>)
!h = tensor<8x4xbf16>
func.func @recomputed(%h: !h {f8.frozen}) -> !h {
  %w = f8.param "w" : tensor<4x4xf32>
  %a = f8.relu %h : !h
  %y = f8.linear %a, %w : (!h, tensor<4x4xf32>) -> !h
  return %y : !h
}

// -----
// CHECK-LABEL: func.func @stored(
// CHECK-NEXT: %[[FIRST:.*]]:2 = step.launch @addf_amax {{.*}} -> (tensor<8x4xbf16>, tensor<f32>)
// CHECK-NEXT: step.launch @cast rows <8> (%[[FIRST]]#0, %[[FIRST]]#1)
!h = tensor<8x4xbf16>
func.func @stored(%h: !h {f8.frozen}, %g: !h {f8.frozen}, %f: !h {f8.frozen}) -> !h {
  %w = f8.param "w" : tensor<4x4xf32>
  %two = arith.addf %h, %g : !h
  %a = arith.addf %two, %f : !h
  %y = f8.linear %a, %w : (!h, tensor<4x4xf32>) -> !h
  return %y : !h
}
