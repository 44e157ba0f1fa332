// RUN: f8c-opt %s -f8-flatten -f8-differentiate -f8-expand="order=hopper padding=16 block-padding=32" \
// RUN:   | tee %t | FileCheck %s
// RUN: f8c-opt %t -f8-fuse="padding=16 block-padding=32" | f8c-opt -f8-plan | f8c-opt | FileCheck %s --check-prefix=PLAN
// PLAN: plan.spread_scales forward

!x = tensor<?x512xbf16>
!q = tensor<512x512xf8E4M3FN>
!w = tensor<512x512xbf16>

// Forward reads the caller's codes and scales. Backward needs the transpose of both.
// CHECK-LABEL: @in_place
// CHECK: %[[CODES:[^,]*]], {{.*}} = step.cast transposed {{.*}} to tensor<512x512xf8E4M3FN>
// CHECK-NEXT: %[[SCALES:.*]] = step.spread_scales transposed(%arg2) in [128, 128]
// CHECK-NEXT: step.backward
// CHECK: step.gemm %{{.*}}, %[[CODES]] times %{{.*}}, %[[SCALES]] :
// RUN: FileCheck %s --check-prefix=DIRECT < %t
// DIRECT-LABEL: @in_place
// DIRECT: step.gemm %{{[^ ]*}}, %arg1 times %{{[^ ]*}}, %arg2 : {{.*}} "gemm_output"
// DIRECT-LABEL: @folds_row_scales
// DIRECT: step.gemm %{{[^ ]*}}, %arg1 times %{{[^ ]*}}, %arg2 : {{.*}} "gemm_output"
// DIRECT-LABEL: @input_in_place
// DIRECT-NOT: step.cast %{{.*}}?x512
// DIRECT: step.gemm %arg0, %{{[^ ]*}} times %arg2,
func.func @in_place(%x: !x, %q: !q {f8.frozen}, %s: tensor<4x4xf32> {f8.frozen}) -> !x {
  %w = f8.dequantize %q, %s : (!q, tensor<4x4xf32>) -> !w
  %y = f8.linear %x, %w {recipe = #f8.recipe<blockwise>} : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @folds_row_scales
// CHECK: %[[ONES:.*]] = step.spread_scales transposed() in [0, 0]
// CHECK: ^bb0(%[[DY:[^:]*]]:
// CHECK-NEXT: %[[FOLDED:.*]] = step.map "fold"(%[[DY]], %arg2)
// CHECK: step.amax %[[FOLDED]]
// CHECK: step.gemm {{.*}}, %[[ONES]] :
func.func @folds_row_scales(%x: !x, %q: !q {f8.frozen}, %s: tensor<512xf32> {f8.frozen}) -> !x {
  %w = f8.dequantize %q, %s : (!q, tensor<512xf32>) -> !w
  %y = f8.linear %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @input_in_place
func.func @input_in_place(%q: tensor<?x512xf8E4M3FN>, %w: !w, %s: tensor<f32> {f8.frozen}) -> !x {
  %x = f8.dequantize %q, %s : (tensor<?x512xf8E4M3FN>, tensor<f32>) -> !x
  %y = f8.linear %x, %w : (!x, !w) -> !x
  return %y : !x
}

// 48 columns are a multiple of 16, but blocks need 32.
// CHECK-LABEL: @padded_copy
// CHECK: %[[WIDE:.*]] = step.map "widen"(%arg1)
// CHECK: %[[ONE:.*]] = step.scale 1.0
// CHECK: %[[COPY:[^,]*]], {{.*}} = step.cast %[[WIDE]] by %[[ONE]]
// CHECK: step.gemm %{{.*}}, %[[COPY]] times
func.func @padded_copy(%x: tensor<?x48xbf16> {f8.frozen}, %q: tensor<512x48xf8E4M3FN> {f8.frozen},
                       %s: tensor<f32> {f8.frozen}) -> !x {
  %w = f8.dequantize %q, %s : (tensor<512x48xf8E4M3FN>, tensor<f32>) -> tensor<512x48xbf16>
  %y = f8.linear %x, %w {recipe = #f8.recipe<blockwise>} : (tensor<?x48xbf16>, tensor<512x48xbf16>) -> !x
  return %y : !x
}

// A cast's own name comes before one that a layer derives.
// CHECK-LABEL: @names
// CHECK: step.state "arg1.input.1"
// CHECK: step.state "arg1.input" max
// CHECK-NOT: guess
// CHECK: step.backward
func.func @names(%x: !x {f8.frozen}, %w: !w {f8.frozen}, %amax: tensor<f32>) -> (!x, tensor<f32>) {
  %y = f8.linear %x, %w {recipe = #f8.recipe<delayed>} : (!x, !w) -> !x
  %q, %s = f8.quantize %x, %amax {cast = #f8.cast<scaling = delayed>, name = "arg1.input"}
      : (!x, tensor<f32>) -> (tensor<?x512xf8E4M3FN>, tensor<f32>)
  return %y, %s : !x, tensor<f32>
}
