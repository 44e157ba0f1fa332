// REQUIRES: cuda
// RUN: f8c compile %s --emit cuda | FileCheck %s

// Only a product of two bf16 tensors that is rounded to bf16 is computed on packed pairs.
// CHECK-LABEL: void f8c_mulf
// CHECK: = roundedProduct(
// CHECK-NOT: = roundedProduct(
!b = tensor<3x16xbf16>
!h = tensor<3x16xf16>
!f = tensor<3x16xf32>
func.func @f(%x: !b {f8.frozen}, %y: !h {f8.frozen}) -> (!b, !b, !f, !h) {
  %packed = arith.mulf %x, %x : !b
  %half = arith.constant dense<0.5> : !b
  %by_constant = arith.mulf %packed, %half : !b
  %wide = arith.extf %x : !b to !f
  %unrounded = arith.mulf %wide, %wide : !f
  %of_halves = arith.mulf %y, %y : !h
  return %packed, %by_constant, %unrounded, %of_halves : !b, !b, !f, !h
}
