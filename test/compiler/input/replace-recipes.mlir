// RUN: f8c-opt %s -f8-replace-recipes=recipe=delayed | FileCheck %s

!t = tensor<4x4xbf16>
func.func @f(%x: !t) -> !t {
  // CHECK: f8.linear {{.*}} {recipe = #f8.recipe<delayed>}
  %a = f8.linear %x, %x : (!t, !t) -> !t
  // CHECK: f8.linear {{.*}} {recipe = #f8.recipe<delayed, gemm_grad_weight = <dtype = f32>>}
  %b = f8.linear %a, %x {recipe = #f8.recipe<rowwise, input = <margin = 1>,
      gemm_grad_weight = <high_precision = true, dtype = f32>>} : (!t, !t) -> !t
  // CHECK: f8.linear {{.*}} {recipe = #f8.recipe<none>}
  %c = f8.linear %b, %x {recipe = #f8.recipe<none>} : (!t, !t) -> !t
  return %c : !t
}
