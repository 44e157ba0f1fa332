// REQUIRES: cuda
// RUN: f8c-opt %s -split-input-file -verify-diagnostics | f8c-opt -split-input-file | FileCheck %s

// CHECK-LABEL: kernel.func @every_parameter
// CHECK-SAME: #cuda.schedule<span = band, threadsAcross = 32, minBlocks = 2, cluster = 8, reversed = true, unrolled = [0]>
kernel.func @every_parameter columns 4096 attributes {cuda.schedule = #cuda.schedule<
    unrolled = [0], reversed = true, cluster = 8, minBlocks = 2, threadsAcross = 32, span = band>} {
  kernel.elements {}
}

// CHECK-LABEL: kernel.func @defaults
// CHECK-SAME: #cuda.schedule<span = tile, threadsAcross = 8, minBlocks = 4, grouped = true>
kernel.func @defaults columns 128 attributes {cuda.schedule = #cuda.schedule<
    span = tile, threadsAcross = 8, minBlocks = 4, cluster = 1, reversed = false, grouped = true>} {
  kernel.elements {}
}

// -----

// expected-error @below {{expected threadsAcross to divide 256, but got 24}}
#schedule = #cuda.schedule<span = tile, threadsAcross = 24, minBlocks = 1>

// -----

// expected-error @below {{expected minBlocks to be positive, but got 0}}
#schedule = #cuda.schedule<span = tile, threadsAcross = 8, minBlocks = 0>

// -----

// expected-error @below {{expected a cluster of 1 to 8 blocks, but got 16}}
#schedule = #cuda.schedule<span = rows, threadsAcross = 8, minBlocks = 1, cluster = 16>

// -----

// expected-error @below {{expected a cluster to span rows or a band, but got a strip}}
#schedule = #cuda.schedule<span = strip, threadsAcross = 8, minBlocks = 1, cluster = 2>

// -----

// expected-error @below {{expected grouped order only for a tile or a strip, but got span = rows}}
#schedule = #cuda.schedule<span = rows, threadsAcross = 8, minBlocks = 1, grouped = true>

// -----

// expected-error @below {{expected cuda.schedule = #cuda.schedule<...>, but got cuda.schedule = 3 : i64}}
kernel.func @number columns 128 attributes {cuda.schedule = 3} {
  kernel.elements {}
}

// -----

// expected-error @below {{has a cuda.schedule, which belongs on a kernel.func}}
module attributes {cuda.schedule = #cuda.schedule<span = tile, threadsAcross = 8, minBlocks = 1>} {}
