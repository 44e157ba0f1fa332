// RUN: f8c compile %s --emit plan | FileCheck %s
// RUN: f8c compile %s --emit plan | f8c-opt | FileCheck %s
// RUN: %if cuda %{ f8c compile %s --target sm_90 --emit cuda | FileCheck %s --check-prefix=IDLE %}
// RUN: %if cpu %{ f8c compile %s --target cpu --emit vector | FileCheck %s --check-prefix=CPU %}

// A part runs only if one of its writes is on.
// IDLE: if (out1)
// IDLE-NEXT: part_amax_{{.}}(out1, in3,
// CPU: func.func @{{.*}}amax_x2(
// CPU: scf.if
// CPU-NOT: }
// CPU: call @{{.*}}amax_1(

// The two weights share their launches, and have no entry points of their own. The input is an
// argument, and keeps to itself although its size is static too.
// CHECK: kernel.func @amax_1 columns 4 attributes {sym_visibility = "private"}
// CHECK: kernel.bundle @amax_x2 of [@amax_1, @amax_{{.}}] rows [8, 4]
// CHECK: kernel.bundle @cast_x2 of [@cast_1, @cast_{{.}}] rows [8, 4]
// CHECK: plan.launch forward @amax rows <3>
// CHECK-NEXT: plan.launch forward @cast rows <3>
// CHECK-NEXT: plan.launch forward @amax_x2 rows <12>
// CHECK-SAME: sources = {{\[\[0\], \[1\]\]}}
// CHECK-NEXT: plan.launch forward @cast_x2 rows <12>
// CHECK-NEXT: plan.gemm forward
func.func @f(%x: tensor<3x4xbf16>) -> tensor<3x4xbf16> {
  %w1 = f8.param "w1" : tensor<8x4xf32>
  %w2 = f8.param "w2" : tensor<4x8xf32>
  %h = f8.linear %x, %w1 : (tensor<3x4xbf16>, tensor<8x4xf32>) -> tensor<3x8xbf16>
  %y = f8.linear %h, %w2 : (tensor<3x8xbf16>, tensor<4x8xf32>) -> tensor<3x4xbf16>
  return %y : tensor<3x4xbf16>
}
