// DEFINE: %{expand} = f8c-opt %s -split-input-file -f8-flatten -f8-differentiate -f8-expand=order=hopper
// RUN: %{expand} -f8-fuse | FileCheck %s --check-prefixes=CHECK,HIGH
// RUN: %{expand} -f8-fuse=band-rows=32 | FileCheck %s --check-prefixes=CHECK,LOW

// One read gives both layouts and both grids, and a square is cast once for the two. A norm shares
// the kernel unless a block is higher than the rows that the target can hold.
// CHECK-LABEL: kernel.func @rms_norm_block_cast columns 256
// CHECK: kernel.row_reduce
// CHECK: %[[Q:[^,]*]], %[[S:.*]] = kernel.block_cast %{{.*}} in [1, 128]
// CHECK-NEXT: kernel.store %[[Q]]
// CHECK-NEXT: kernel.store_scales inverse %[[S]] {{.*}} {padding = 16 : i64, transposed}
// LOW: kernel.func @rms_norm_block_cast_1
// LOW-NOT: kernel.row_reduce
// HIGH-NOT: kernel.func
// CHECK: kernel.block_cast %{{.*}} in [128, 1]
// CHECK-NEXT: kernel.store transposed
// CHECK: kernel.block_cast %{{.*}} in [128, 128]
// CHECK-NEXT: kernel.store %
// CHECK-NEXT: kernel.store_scales inverse {{.*}} {padding = 4 : i64}
// CHECK-NEXT: kernel.store transposed
// CHECK-NEXT: kernel.store_scales inverse {{.*}} {padding = 4 : i64, transposed}
// CHECK-LABEL: func.func @blockwise
!x = tensor<?x256xbf16>
func.func @blockwise(%x: !x, %w: tensor<256x256xbf16>) -> !x {
  %n = f8.rms_norm %x {eps = 1.0e-5} : (!x) -> !x
  %y = f8.linear %n, %w {recipe = #f8.recipe<blockwise>} : (!x, tensor<256x256xbf16>) -> !x
  return %y : !x
}

// -----
// The columns of x need a pass of their own, so its rows are measured in that. With x frozen, the weight
// is needed in one layout only, and one kernel measures and casts it.
// CHECK-LABEL: kernel.func @amaxes columns 256
// CHECK: kernel.amaxes %
// CHECK-NEXT: kernel.amaxes columns
// CHECK-LABEL: kernel.func @block_cast columns 256
// CHECK: kernel.block_cast %{{.*}} in [1, 0] row
// CHECK: kernel.block_cast %{{.*}} in [0, 1] columns
// CHECK-LABEL: kernel.func @block_cast_1 columns 256
// CHECK: %[[AMAX:.*]] = kernel.row_reduce amax
// CHECK-NEXT: kernel.block_cast %{{.*}} in [1, 0] row %[[AMAX]]
// CHECK-LABEL: func.func @rowwise
!x = tensor<?x256xbf16>
func.func @rowwise(%x: !x {f8.frozen}, %w: tensor<256x256xbf16>) -> !x {
  %y = f8.linear %x, %w {recipe = #f8.recipe<rowwise>} : (!x, tensor<256x256xbf16>) -> !x
  return %y : !x
}
