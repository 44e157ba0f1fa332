// RUN: f8c-opt %s -f8-flatten -f8-differentiate -f8-expand | FileCheck %s

!x = tensor<8x4xbf16>
!w = tensor<4x4xbf16>

// Each tensor is measured once, and its transposed cast is made in its own pass. Only the output
// GEMM accumulates fast.
// CHECK-LABEL: @tensorwise
// CHECK-NEXT: %[[AMAX:.*]] = step.amax %arg0
// CHECK-NEXT: %[[SX:.*]] = step.scale 4.480000e+02 over %[[AMAX]]
// CHECK-NEXT: %[[X:[^,]*]], %{{.*}}, %[[XI:.*]] = step.cast %arg0 by %[[SX]] : tensor<8x4xbf16> to tensor<8x4xf8E4M3FN>
// CHECK-NEXT: %[[XT:[^,]*]], {{.*}} = step.cast transposed %arg0 by %[[SX]] : tensor<8x4xbf16> to tensor<4x8xf8E4M3FN>
// CHECK: %[[WT:[^,]*]], {{.*}} = step.cast transposed %arg1
// CHECK-NEXT: step.gemm %[[X]], %{{.*}} times %[[XI]], %{{.*}} : tensor<f32>, tensor<f32> fast_accum
// CHECK-NEXT: step.backward
// CHECK: step.scale 5.734400e+04
// CHECK-NOT: fast_accum
// CHECK: step.gemm %{{.*}}, %[[WT]] times %{{[^ ]*}}, %{{[^ ]*}} : tensor<f32>, tensor<f32> {name = "gemm_grad_input"} : tensor<8x4xf8E5M2>, tensor<4x4xf8E4M3FN>
// CHECK: step.gemm %{{.*}}, %[[XT]] times %{{[^ ]*}}, %{{[^ ]*}} : tensor<f32>, tensor<f32> {name = "gemm_grad_weight"} : tensor<4x8xf8E5M2>, tensor<4x8xf8E4M3FN>
func.func @tensorwise(%x: !x, %w: !w) -> !x {
  %y = f8.linear %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @each_gemm_has_its_own_switches
// CHECK: step.gemm {{.*}} times %{{[^ ]*}}, %{{[^ ]*}} : tensor<f32>, tensor<f32> {name
// CHECK: step.gemm {{.*}} fast_accum
// CHECK: step.gemm transposed %{{.*}}, transposed %arg0 {{.*}} : tensor<8x4xbf16>, tensor<8x4xbf16> -> tensor<4x4xbf16>
func.func @each_gemm_has_its_own_switches(%x: !x, %w: !w) -> !x {
  %y = f8.linear %x, %w {recipe = #f8.recipe<tensorwise, gemm_output = <fast_accum = false>,
      gemm_grad_input = <fast_accum = true>,
      gemm_grad_weight = <high_precision = true, fast_accum = true>>} : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @delayed_and_static
// CHECK-NEXT: %[[AMAX:.*]] = step.amax %arg0
// CHECK-NEXT: %[[PAST:.*]], %[[RECORD:.*]], %used = step.state "arg1.input" most_recent of 3
// CHECK-NEXT: %[[SCALE:.*]] = step.scale 4.480000e+02 over %[[PAST]], %[[AMAX]] {margin = 1 : i64, recast}
// CHECK-NEXT: %[[GUESS:.*]] = step.scale 4.480000e+02 over %[[PAST]] {margin = 1 : i64}
// CHECK-NEXT: step.cast %arg0 by %[[SCALE]] guess %[[GUESS]] records %[[AMAX]] in %[[RECORD]]
// CHECK-NEXT: step.cast transposed %arg0 by %[[SCALE]] guess %[[GUESS]]
// CHECK-NEXT: step.scale 2.000000e+00{{$}}
func.func @delayed_and_static(%x: !x, %w: !w) -> !x {
  %y = f8.linear %x, %w {recipe = #f8.recipe<delayed,
      input = <history = 3, amax = most_recent, margin = 1>,
      weight = <scaling = static, scale = 2, margin = 1>>} : (!x, !w) -> !x
  return %y : !x
}

// Equal casts of a value share one state, named after the first use; other repeats get a number.
// CHECK-LABEL: @state_names
// CHECK: step.state "w.input" max of 16
// CHECK: step.state "w.weight"
// CHECK-NOT: step.state "v.input"
// CHECK: step.state "v.weight"
// CHECK: step.state "w.input.1"
// CHECK: step.state "w.input_for_grad_weight" max of 2
// CHECK-NOT: step.state "w.weight
// CHECK: step.state "quantize.0"
func.func @state_names(%x: !x) -> (!x, tensor<f32>) {
  %w = f8.param "w" : !w
  %v = f8.param "v" : !w
  %a = f8.linear %x, %w {recipe = #f8.recipe<delayed>} : (!x, !w) -> !x
  %b = f8.linear %x, %v {recipe = #f8.recipe<delayed, input = <scale = 3>>} : (!x, !w) -> !x
  %p = arith.mulf %a, %b : !x
  %y = f8.linear %p, %w {recipe = #f8.recipe<delayed, input_for_grad_weight = <history = 2>>}
      : (!x, !w) -> !x
  %q, %s = f8.quantize %y {cast = #f8.cast<scaling = delayed>}
      : (!x) -> (tensor<8x4xf8E4M3FN>, tensor<f32>)
  return %y, %s : !x, tensor<f32>
}

// Backward reads %y, and the caller may overwrite a result.
// CHECK-LABEL: @outputs_get_values_of_their_own
// CHECK: %[[Y:.*]] = step.gemm %arg0, %arg1
// CHECK: %[[A:.*]] = step.map "relu"(%[[Y]])
// CHECK: %[[COPY:.*]] = step.map "copy"(%[[Y]])
// CHECK: return %[[COPY]], %[[A]]
func.func @outputs_get_values_of_their_own(%x: !x, %w: !w) -> (!x, !x) {
  %y = f8.linear %x, %w {recipe = #f8.recipe<none>} : (!x, !w) -> !x
  %a = f8.relu %y : !x
  return %y, %a : !x, !x
}
