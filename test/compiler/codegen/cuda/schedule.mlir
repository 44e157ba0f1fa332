// REQUIRES: cuda
// RUN: f8c-opt %s -f8-cuda-schedule | f8c-opt | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: f8c-opt %s -f8-cuda-schedule=target=sm_89 | FileCheck %s --check-prefixes=CHECK,ADA
// RUN: not f8c-opt %s -f8-cuda-schedule=target=sm_80 2>&1 | FileCheck %s --check-prefix=OLD
// OLD: expected target to be sm_89 or a later GPU, but got 'sm_80'

// A kernel that only measures runs in reverse, and so ends where the cast that follows begins.
// CHECK-LABEL: @measures columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 4, reversed = true, unrolled = [0]>
kernel.func @measures columns 4096 {
^bb0(%amax: !kernel.ref<f32>, %in: !kernel.ref<bf16>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<bf16>
    kernel.amax %x in %amax : bf16
  }
}

// A cast runs forward. Four rows of f32 take twice the registers, so fewer blocks fit.
// CHECK-LABEL: @casts columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 3, unrolled = [0]>
kernel.func @casts columns 4096 {
^bb0(%out: !kernel.ref<f8E4M3FN, padding 16>, %in: !kernel.ref<f32>):
  %scale = arith.constant 2.0 : f32
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %q = kernel.cast %x by %scale : f8E4M3FN
    kernel.store transposed %q to %out : !kernel.ref<f8E4M3FN, padding 16>
  }
}

// Rows that are no multiple of 16 get all the registers.
// CHECK-LABEL: @ragged columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 1, unrolled = [0]>
kernel.func @ragged columns 4100 {
^bb0(%out: !kernel.ref<f8E4M3FN, padding 16>, %in: !kernel.ref<f32>):
  %scale = arith.constant 2.0 : f32
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %q = kernel.cast %x by %scale : f8E4M3FN
    kernel.store transposed %q to %out : !kernel.ref<f8E4M3FN, padding 16>
  }
}

// A sum over all rows takes narrow strips, so that each multiprocessor has a block.
// CHECK-LABEL: @sums_all_rows columns
// CHECK-SAME: <span = strip, threadsAcross = 1, minBlocks = 2, unrolled = [0]>
kernel.func @sums_all_rows columns 4096 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.column_sum all %x in %out : !kernel.ref<f32>
  }
}

// Four threads side by side share the values of their rows.
// CHECK-LABEL: @sums_scaled_rows columns
// CHECK-SAME: <span = strip, threadsAcross = 4,
kernel.func @sums_scaled_rows columns 4096 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>, %factors: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %factor = kernel.load %factors {oneColumn} : !kernel.ref<f32>
    %y = arith.mulf %x, %factor : f32
    kernel.column_sum all %y in %out : !kernel.ref<f32>
  }
}

// Short rows stay in the L2 cache, and need no cluster.
// CHECK-LABEL: @short_rows columns
// CHECK-SAME: <span = rows, threadsAcross = 256, minBlocks = 3, unrolled = [0, 1]>
kernel.func @short_rows columns 4096 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %sum = kernel.row_reduce %x
    kernel.store_row %sum to %out
  }
}

// Long rows get a block for each tile, on a GPU with clusters.
// CHECK-LABEL: @long_rows columns
// HOPPER-SAME: <span = rows, threadsAcross = 256, minBlocks = 3, cluster = 4, unrolled = [0, 1]>
// ADA-SAME: <span = rows, threadsAcross = 256, minBlocks = 3, unrolled = [0, 1]>
kernel.func @long_rows columns 16384 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %sum = kernel.row_reduce %x
    kernel.store_row %sum to %out
  }
}

// A row sum with a column sum covers a band, whose tiles the blocks of a cluster take in turn.
// CHECK-LABEL: @band columns
// HOPPER-SAME: <span = band, threadsAcross = 32, minBlocks = 2, cluster = 8, unrolled = [0, 1]>
// ADA-SAME: <span = band, threadsAcross = 256, minBlocks = 2, unrolled = [0, 1]>
kernel.func @band columns 4096 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %sum = kernel.row_reduce %x
    %y = arith.mulf %x, %sum : f32
    kernel.column_sum %y in %out : !kernel.ref<f32>
  }
}

// The parts of a bundle agree on the largest power of two that suits both: not 8 and 3, but 2.
// CHECK-LABEL: @wide_part columns
// HOPPER-SAME: cluster = 2,
kernel.func @wide_part columns 4096 attributes {sym_visibility = "private"} {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %sum = kernel.row_reduce %x
    %y = arith.mulf %x, %sum : f32
    kernel.column_sum %y in %out : !kernel.ref<f32>
  }
}
// CHECK-LABEL: @narrow_part columns
// HOPPER-SAME: cluster = 2,
kernel.func @narrow_part columns 1536 attributes {sym_visibility = "private"} {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %sum = kernel.row_reduce %x
    %y = arith.mulf %x, %sum : f32
    kernel.column_sum %y in %out : !kernel.ref<f32>
  }
}
kernel.bundle @both of [@wide_part, @narrow_part] rows [64, 64]

// Each tiling that autotuning tries changes one choice.
// CHECK-LABEL: @wide columns
// CHECK-SAME: <span = tile, threadsAcross = 32, minBlocks = 4, reversed = true, unrolled = [0]>
kernel.func @wide columns 4096 attributes {tiling = 1} {
^bb0(%amax: !kernel.ref<f32>, %in: !kernel.ref<bf16>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<bf16>
    kernel.amax %x in %amax : bf16
  }
}

// CHECK-LABEL: @reversed columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 4, unrolled = [0]>
kernel.func @reversed columns 4096 attributes {tiling = 2} {
^bb0(%amax: !kernel.ref<f32>, %in: !kernel.ref<bf16>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<bf16>
    kernel.amax %x in %amax : bf16
  }
}

// CHECK-LABEL: @lean columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 5, reversed = true>
kernel.func @lean columns 4096 attributes {tiling = 3} {
^bb0(%amax: !kernel.ref<f32>, %in: !kernel.ref<bf16>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<bf16>
    kernel.amax %x in %amax : bf16
  }
}

// CHECK-LABEL: @grouped columns
// CHECK-SAME: <span = tile, threadsAcross = 8, minBlocks = 3, grouped = true, unrolled = [0]>
kernel.func @grouped columns 4096 attributes {tiling = 4} {
^bb0(%out: !kernel.ref<f8E4M3FN, padding 16>, %in: !kernel.ref<f32>):
  %scale = arith.constant 2.0 : f32
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    %q = kernel.cast %x by %scale : f8E4M3FN
    kernel.store transposed %q to %out : !kernel.ref<f8E4M3FN, padding 16>
  }
}
