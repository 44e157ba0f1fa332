// RUN: f8c-opt %s -f8-flatten | FileCheck %s

// CHECK-LABEL: @leading_dimensions_become_rows
// CHECK-SAME: %arg0: tensor<?x4xbf16, #step.extent<d0 * d1 * 3>> {f8.name = "arg0", step.shape = array<i64: -1, 3, -2, 4>}
// CHECK-SAME: %arg1: tensor<2x4xf32> {f8.frozen, f8.name = "w", step.parameter, step.shape = array<i64: 2, 4>}
// CHECK-SAME: -> (tensor<?x2xbf16, #step.extent<d0 * d1 * 3>> {f8.name = "result0", step.shape = array<i64: -1, 3, -2, 2>})
// CHECK-NEXT: f8.linear %arg0, %arg1
// CHECK-NEXT: return
func.func @leading_dimensions_become_rows(%x: tensor<?x3x?x4xbf16>) -> tensor<?x3x?x2xbf16> {
  %w = f8.param "w" {frozen} : tensor<2x4xf32>
  %y = f8.linear %x, %w : (tensor<?x3x?x4xbf16>, tensor<2x4xf32>) -> tensor<?x3x?x2xbf16>
  %unused = f8.relu %y : tensor<?x3x?x2xbf16>
  return %y : tensor<?x3x?x2xbf16>
}

!t = tensor<?x4xf32>
// CHECK-LABEL: @only_an_op_ties_dimensions
// CHECK-SAME: %arg0: tensor<?x4xf32, #step.extent<d0>>
// CHECK-SAME: %arg1: tensor<?x4xf32, #step.extent<d1>>
// CHECK-SAME: %arg2: tensor<?x4xf32, #step.extent<d0>>
func.func @only_an_op_ties_dimensions(%a: !t, %b: !t, %c: !t) -> (!t, !t) {
  %y = arith.addf %c, %a : !t
  return %y, %b : !t, !t
}

// CHECK-LABEL: @constants_flatten_too
// CHECK: arith.constant dense<5.000000e-01> : tensor<6x4xf32>
func.func @constants_flatten_too() -> tensor<2x3x4xf32> {
  %half = arith.constant dense<0.5> : tensor<2x3x4xf32>
  return %half : tensor<2x3x4xf32>
}
