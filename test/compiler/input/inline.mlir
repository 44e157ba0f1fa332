// RUN: f8c-opt %s -split-input-file -verify-diagnostics --f8-inline --f8-check-model | FileCheck %s

!t = tensor<4x4xf32>

// A layer takes its own recipe, or else that of the innermost function which has one.
// CHECK-NOT:   private
// CHECK-LABEL: func.func @recipes
// CHECK:       f8.linear {{.*}} {recipe = #f8.recipe<rowwise>}
// CHECK-NEXT:  f8.linear {{.*}} {recipe = #f8.recipe<none>}
// CHECK-NEXT:  f8.linear %{{[0-9]+}}, %arg1 :
// CHECK-NEXT:  return
// CHECK-NOT:   private
func.func private @plain(%x: !t, %w: !t) -> !t {
  %y = f8.linear %x, %w : (!t, !t) -> !t
  return %y : !t
}
func.func private @block(%x: !t, %w: !t) -> !t attributes {f8.recipe = #f8.recipe<rowwise>} {
  %h = call @plain(%x, %w) : (!t, !t) -> !t
  %y = f8.linear %h, %w {recipe = #f8.recipe<none>} : (!t, !t) -> !t
  return %y : !t
}
func.func @recipes(%x: !t, %w: !t) -> !t attributes {f8.recipe = #f8.recipe<delayed>} {
  %h = call @block(%x, %w) : (!t, !t) -> !t
  %y = call @plain(%h, %w) : (!t, !t) -> !t
  return %y : !t
}
// -----
!t = tensor<4xf32>

// CHECK-LABEL: func.func @frozen
// CHECK-NEXT:  %[[STOPPED:.*]] = f8.stop_gradient %arg0
// CHECK-NEXT:  %[[PRODUCT:.*]] = arith.mulf %[[STOPPED]], %arg0
// CHECK-NEXT:  %[[ALSO:.*]] = f8.stop_gradient %[[PRODUCT]]
// CHECK-NEXT:  return %[[PRODUCT]], %[[ALSO]]
func.func private @callee(%a: !t {f8.frozen}, %b: !t) -> (!t, !t {f8.frozen}) {
  %y = arith.mulf %a, %b : !t
  return %y, %y : !t, !t
}
func.func @frozen(%x: !t) -> (!t, !t) {
  %y:2 = call @callee(%x, %x) : (!t, !t) -> (!t, !t)
  return %y#0, %y#1 : !t, !t
}
// -----
!q = tensor<4x4xf8E4M3FN>
!t = tensor<4x4xbf16>
func.func private @layer(%x: !t, %w: !t {f8.frozen}) -> !t {
  %y = f8.linear %x, %w : (!t, !t) -> !t
  return %y : !t
}
func.func @float8(%x: !t, %stored: !q {f8.frozen}, %trained: !q, %scale: tensor<f32>) -> !t {
  %a = f8.dequantize %stored, %scale : (!q, tensor<f32>) -> !t
  %b = f8.dequantize %trained, %scale : (!q, tensor<f32>) -> !t
  %h = call @layer(%x, %a) : (!t, !t) -> !t
  // expected-error @+1 {{a call cannot freeze a float8 argument; mark the model's own argument f8.frozen}}
  %y = call @layer(%h, %b) : (!t, !t) -> !t
  return %y : !t
}
// -----
// CHECK-LABEL: func.func @unused_labels
func.func @unused_labels(%x: tensor<?x4xf32>, %labels: tensor<?xi64>) -> tensor<?x4xf32> {
  return %x : tensor<?x4xf32>
}
// -----
func.func @loops(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected no recursion, but 'loops' calls itself}}
  %y = call @loops(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
// -----
func.func private @attention(tensor<4xf32>) -> tensor<4xf32>
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected 'attention' to have a body of one block}}
  %y = call @attention(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
// -----
func.func private @weight() -> tensor<4xf32> {
  // expected-error @+1 {{expected no 'f8.param' in a function that is called more than once}}
  %w = f8.param "w" : tensor<4xf32>
  return %w : tensor<4xf32>
}
func.func @f() -> (tensor<4xf32>, tensor<4xf32>) {
  %a = call @weight() : () -> tensor<4xf32>
  %b = call @weight() : () -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}
// -----
!x = tensor<4x16xf32>
!q = tensor<4x16xf8E4M3FN>
func.func private @cast(%x: !x) -> !q {
  // expected-error @+1 {{expected no named 'f8.quantize' in a function that is called more than once}}
  %q, %s = f8.quantize %x {cast = #f8.cast<scaling = delayed>, name = "a"} : (!x) -> (!q, tensor<f32>)
  return %q : !q
}
func.func @f(%x: !x) -> (!q, !q) {
  %a = call @cast(%x) : (!x) -> !q
  %b = call @cast(%x) : (!x) -> !q
  return %a, %b : !q, !q
}
// -----
func.func private @same(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{the attribute 'recipe' has no meaning here}}
  %y = call @same(%x) {recipe = #f8.recipe<rowwise>} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
// -----
func.func @f(%x: tensor<3x4xf32>, %w: tensor<3x2x4xf32>, %head: tensor<5x4xf32>, %both: tensor<3xi32>)
    -> (tensor<3x2xf32>, tensor<f32>) {
  %y = f8.grouped_linear %x, %w, %both : (tensor<3x4xf32>, tensor<3x2x4xf32>, tensor<3xi32>) -> tensor<3x2xf32>
  // expected-error @+1 {{expected its labels to be an argument that only losses take}}
  %loss = f8.linear_cross_entropy %x, %head, %both : (tensor<3x4xf32>, tensor<5x4xf32>, tensor<3xi32>) -> tensor<f32>
  return %y, %loss : tensor<3x2xf32>, tensor<f32>
}
