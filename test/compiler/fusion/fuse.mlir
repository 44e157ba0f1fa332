// DEFINE: %{expand} = f8c-opt %s -split-input-file -f8-flatten -f8-differentiate -f8-expand
// RUN: %{expand} -f8-fuse | FileCheck %s
// RUN: %{expand} -f8-fuse=enable=false | FileCheck %s --check-prefix=UNFUSED

!x = tensor<?x32xbf16>
!w = tensor<32x32xbf16>

// The relu is computed in both passes and never stored; the second pass makes the scale itself.
// CHECK-LABEL: kernel.func @relu_amax columns 32
// CHECK-NOT: kernel.store
// CHECK-LABEL: kernel.func @relu_cast columns 32
// CHECK: %[[SCALE:.*]] = kernel.scale 4.480000e+02 over
// CHECK: kernel.elements
// CHECK: %[[Q:.*]] = kernel.cast %{{.*}} by %[[SCALE]]
// CHECK-NEXT: kernel.store %[[Q]] to
// CHECK-NEXT: kernel.store transposed %[[Q]] to

// CHECK-LABEL: func.func @dynamic
// CHECK-NEXT: step.launch @relu_amax rows <d0>
// CHECK-NEXT: step.launch @relu_cast rows <d0>
// CHECK-NEXT: step.launch @amax rows <32>
// CHECK-NEXT: step.launch @cast rows <32>
// CHECK-NEXT: step.gemm
// CHECK-NEXT: step.backward
// CHECK-NEXT: ^bb0
// CHECK-NEXT: step.launch @amax_column_sum rows <d0>
// CHECK-NEXT: step.launch @cast_1 rows <d0>
// CHECK-NEXT: step.gemm
// CHECK-NEXT: step.gemm
// CHECK-NEXT: step.launch @column_sum rows <d0 ceildiv 128>
// CHECK-NEXT: step.launch @relu_grad rows <d0>
// CHECK-NEXT: step.yield

// UNFUSED-LABEL: func.func @dynamic
// UNFUSED-NEXT: step.launch @relu rows
// UNFUSED-NEXT: step.launch @amax rows <d0>
// UNFUSED-NEXT: step.launch @cast rows <d0>
// UNFUSED-NEXT: step.launch @cast_1 rows <d0>
// UNFUSED-NEXT: step.launch @amax rows <32>
// UNFUSED-NEXT: step.launch @cast rows <32>
// UNFUSED-NEXT: step.launch @cast_1 rows <32>
// UNFUSED-NEXT: step.gemm
// UNFUSED-NEXT: step.backward
func.func @dynamic(%x: !x, %w: !w, %b: tensor<32xbf16>) -> !x {
  %a = f8.relu %x : !x
  %y = f8.linear %a, %w, %b : (!x, !w, tensor<32xbf16>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x32xbf16>
!q = tensor<?x32xf8E4M3FN>

// One pass casts with the guess and measures; the second exits unless the guess was wrong.
// CHECK-LABEL: kernel.func @amax_cast
// CHECK: kernel.amax
// CHECK: kernel.store
// CHECK-LABEL: kernel.func @recast
// CHECK: %[[GUESS:.*]] = kernel.scale
// CHECK: %[[USED:.*]] = arith.select
// CHECK: %[[SCALE:.*]] = kernel.scale {{.*}} over %[[USED]]
// CHECK: %[[SAME:.*]] = arith.cmpf oeq, %[[SCALE]], %[[GUESS]]
// CHECK: kernel.record
// CHECK: kernel.write %[[USED]]
// CHECK: kernel.count %[[SAME]]
// CHECK: kernel.elements unless %[[SAME]]
// CHECK-LABEL: func.func @delayed
// CHECK: %[[FIRST:.*]]:2 = step.launch @amax_cast
// CHECK-NEXT: step.launch @recast rows <d0> updates(%[[FIRST]]#1, %record, %used :
// CHECK: return %[[FIRST]]#1

// UNFUSED-LABEL: func.func @delayed
// UNFUSED: step.launch @amax rows
// UNFUSED-NEXT: step.launch @cast rows <d0> updates(%record, %used :
func.func @delayed(%x: !x {f8.frozen}) -> !q {
  %q, %s = f8.quantize %x {cast = #f8.cast<scaling = delayed>} : (!x) -> (!q, tensor<f32>)
  return %q : !q
}

// -----

!x = tensor<?x32xbf16>
!q = tensor<?x32xf8E4M3FN>

// Reading two inputs again costs as much as storing their sum and loading it; three cost more.
// CHECK-LABEL: func.func @cheap_producer
// CHECK-NEXT: %[[AMAX:.*]] = step.launch @addf_amax rows <d0> (%arg0, %arg1)
// CHECK-NEXT: step.launch @addf_cast rows <d0> (%arg0, %arg1, %[[AMAX]])
func.func @cheap_producer(%a: !x {f8.frozen}, %b: !x {f8.frozen}) -> !q {
  %sum = arith.addf %a, %b : !x
  %q, %s = f8.quantize %sum : (!x) -> (!q, tensor<f32>)
  return %q : !q
}

// CHECK-LABEL: func.func @costly_producer
// CHECK-NEXT: %[[FIRST:.*]]:2 = step.launch @addf_amax_1 rows <d0> (%arg0, %arg1, %arg2)
// CHECK-NEXT: step.launch @cast rows <d0> (%[[FIRST]]#0, %[[FIRST]]#1)
func.func @costly_producer(%a: !x {f8.frozen}, %b: !x {f8.frozen}, %c: !x {f8.frozen}) -> !q {
  %part = arith.addf %a, %b : !x
  %sum = arith.addf %part, %c : !x
  %q, %s = f8.quantize %sum : (!x) -> (!q, tensor<f32>)
  return %q : !q
}

// -----

!x = tensor<?x32xbf16>
!w = tensor<32x32xbf16>

// CHECK-LABEL: func.func @readers_of_one_tensor_share_a_kernel
// CHECK-NEXT: step.launch @relu_negf rows <d0> (%arg0)
// CHECK-NEXT: step.backward
func.func @readers_of_one_tensor_share_a_kernel(%x: !x {f8.frozen}) -> (!x, !x) {
  %a = f8.relu %x : !x
  %b = arith.negf %x : !x
  return %a, %b : !x, !x
}

// CHECK-LABEL: func.func @unless_a_gemm_lies_between
// CHECK-NEXT: step.launch @relu rows <d0> (%arg0)
// CHECK-NEXT: %[[H:.*]] = step.gemm
// CHECK-NEXT: step.launch @addf rows <d0> (%arg0, %[[H]])
func.func @unless_a_gemm_lies_between(%x: !x {f8.frozen}, %w: !w {f8.frozen}) -> !x {
  %a = f8.relu %x : !x
  %h = f8.linear %a, %w {recipe = #f8.recipe<none>} : (!x, !w) -> !x
  %y = arith.addf %x, %h : !x
  return %y : !x
}

// -----

// CHECK: kernel.func @relu_1 columns
// CHECK-LABEL: func.func @relu(
func.func @relu(%x: tensor<4xf32> {f8.frozen}) -> tensor<4xf32> {
  %y = f8.relu %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
