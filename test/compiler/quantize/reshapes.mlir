// RUN: f8c-opt %s -split-input-file --f8-flatten --f8-differentiate --f8-expand | FileCheck %s

// The example in compiler/quantize/Reshapes.h: both pieces read one shuffle.
// CHECK-LABEL: func.func @halves_swap
// CHECK:       step.shuffle %arg0 [2, 3, 0, 1] stride 4
// CHECK-NOT:   step.shuffle
// CHECK:       step.column_mask [true, true, false, false]
// CHECK:       step.map "concat"
// CHECK-NOT:   step.map
// CHECK:       return
func.func @halves_swap(%x: tensor<?x8xf32> {f8.frozen}) -> tensor<?x2x4xf32> {
  %heads = f8.reshape %x : (tensor<?x8xf32>) -> tensor<?x2x4xf32>
  %a, %b = f8.split %heads : (tensor<?x2x4xf32>) -> (tensor<?x2x2xf32>, tensor<?x2x2xf32>)
  %n = arith.negf %b : tensor<?x2x2xf32>
  %y = f8.concat %n, %a : (tensor<?x2x2xf32>, tensor<?x2x2xf32>) -> tensor<?x2x4xf32>
  return %y : tensor<?x2x4xf32>
}
// -----
// CHECK-LABEL: func.func @norm_of_32
// CHECK-NOT:   step.row_reduce
// CHECK:       step.segment_sum 32
func.func @norm_of_32(%x: tensor<?x96xf32> {f8.frozen}) -> tensor<?x3x32xf32> {
  %heads = f8.reshape %x : (tensor<?x96xf32>) -> tensor<?x3x32xf32>
  %y = f8.rms_norm %heads {eps = 1.0e-5} : (tensor<?x3x32xf32>) -> tensor<?x3x32xf32>
  return %y : tensor<?x3x32xf32>
}
// -----
// No target sums segments of 48, so those sums are stored and then spread.
// CHECK-LABEL: func.func @norm_of_48
// CHECK:       %[[SUMS:.*]] = step.row_reduce
// CHECK-NEXT:  %[[JOINED:.*]] = step.reshape %[[SUMS]]
// CHECK-NEXT:  step.shuffle %[[JOINED]] [0, 0, {{.*}}] stride 1
func.func @norm_of_48(%x: tensor<?x96xf32> {f8.frozen}) -> tensor<?x2x48xf32> {
  %heads = f8.reshape %x : (tensor<?x96xf32>) -> tensor<?x2x48xf32>
  %y = f8.rms_norm %heads {eps = 1.0e-5} : (tensor<?x2x48xf32>) -> tensor<?x2x48xf32>
  return %y : tensor<?x2x48xf32>
}
// -----
// Heads come in and go out in the memory that the GEMMs use.
// CHECK-LABEL: func.func @no_copy
// CHECK-NOT:   step.{{map|reshape}}
// CHECK:       return
func.func @no_copy(%x: tensor<?x2x4xbf16>, %w: tensor<6x8xbf16>) -> tensor<?x3x2xbf16> {
  %joined = f8.reshape %x : (tensor<?x2x4xbf16>) -> tensor<?x8xbf16>
  %y = f8.linear %joined, %w {recipe = #f8.recipe<none>}
      : (tensor<?x8xbf16>, tensor<6x8xbf16>) -> tensor<?x6xbf16>
  %heads = f8.reshape %y : (tensor<?x6xbf16>) -> tensor<?x3x2xbf16>
  return %heads : tensor<?x3x2xbf16>
}
// -----
// The norm of a slice of each head is a segment of the joined gradient too.
// CHECK-LABEL: func.func @norm_of_a_slice
// CHECK-NOT:   step.row_reduce
// CHECK:       step.backward
// CHECK-NOT:   step.row_reduce
func.func @norm_of_a_slice(%x: tensor<?x96xf32>) -> (tensor<?x2x16xf32>, tensor<?x2x32xf32>) {
  %heads = f8.reshape %x : (tensor<?x96xf32>) -> tensor<?x2x48xf32>
  %rest, %k = f8.split %heads : (tensor<?x2x48xf32>) -> (tensor<?x2x32xf32>, tensor<?x2x16xf32>)
  %y = f8.rms_norm %k {eps = 1.0e-5} : (tensor<?x2x16xf32>) -> tensor<?x2x16xf32>
  return %y, %rest : tensor<?x2x16xf32>, tensor<?x2x32xf32>
}
