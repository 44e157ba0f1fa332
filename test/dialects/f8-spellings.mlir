// RUN: f8c-opt %s | FileCheck %s

!t = tensor<4xf32>
#eps = 2.5e-1
// CHECK: x.a = #f8.cast<dtype = f8E4M3FN, scale = 0.001>
// CHECK-SAME: x.b = #f8.cast<dtype = f8E5M2, scale = 100.0>
// CHECK-SAME: x.c = #f8.recipe<none, gemm_grad_weight = <dtype = f32>>
func.func @f(%x: !t) attributes {
    x.a = #f8.cast<dtype = e4m3, scale = 1e-3>,
    x.b = #f8.cast<dtype = torch.float8_e5m2, scale = 1E2>,
    x.c = #f8.recipe<none, gemm_grad_weight = <dtype = float32>>} {
  // CHECK-COUNT-4: {eps = 1.000000e-05 : f64}
  %0 = f8.rms_norm %x {eps = 1e-5} : (!t) -> !t
  %1 = f8.layer_norm %x {eps = 1E-05} : (!t) -> !t
  %2 = f8.rms_norm %x {eps = 1.0e-5 : f32} : (!t) -> !t
  %3 = f8.rms_norm %x {eps = 0x3EE4F8B588E368F1 : f64} : (!t) -> !t
  // CHECK-NEXT: {eps = 1.000000e+00 : f64}
  %4 = f8.rms_norm %x {eps = 1} : (!t) -> !t
  // CHECK-COUNT-2: {eps = 1.000000e+05 : f64}
  %5 = f8.rms_norm %x {eps = 1e5} : (!t) -> !t
  %6 = f8.rms_norm %x {eps = 1e+5} : (!t) -> !t
  // CHECK-NEXT: {eps = 2.500000e-01 : f64}
  %7 = f8.rms_norm %x {eps = #eps} : (!t) -> !t
  return
}
