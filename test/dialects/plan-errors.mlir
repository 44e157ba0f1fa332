// RUN: f8c-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expected three numbers for each derived dimension, but got 2}}
plan.program "f" attributes {derivedDims = array<i64: 1, 0>} {
  %t = plan.buffer temporary : tensor<2x4xf32>
}
// -----
// expected-error @+1 {{expected its block to hold only buffers and steps}}
plan.program "f" {
  %one = arith.constant 1.0 : f32
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  plan.launch backward @copy rows <2> writes(%t) reads(%x) {sources = [[0]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
  // expected-error @+1 {{expected every forward step to precede the backward steps}}
  plan.launch forward @copy rows <2> writes(%t) reads(%x) {sources = [[0]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected an earlier step to write the temporary buffer that it reads}}
  plan.launch forward @copy rows <2> writes(%t) reads(%t) {sources = [[0]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected to write no input of the plan, but got a buffer with the role argument}}
  plan.launch forward @copy rows <2> writes(%x) reads(%x) {sources = [[0]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
plan.program "f" {
  // expected-error @+1 {{expected a name for the role parameter}}
  %w = plan.buffer parameter : tensor<2x4xf32>
}
// -----
plan.program "f" {
  // expected-error @+1 {{expected a shape if the caller owns the buffer, and only then}}
  %w = plan.buffer parameter "w" : tensor<2x4xf32>
}
// -----
plan.program "f" {
  // expected-error @+1 {{expected a positive length for a history, and none for any other role}}
  %h = plan.buffer history "w.input" : tensor<f32>
}
// -----
plan.program "f" {
  // expected-error @+1 {{expected scaling state to be one f32, but got 'tensor<bf16>'}}
  %r = plan.buffer record "w.input" : tensor<bf16>
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected a list of sources for each of its 1 writes, but got 0}}
  plan.launch forward @copy rows <2> writes(%t) reads(%x) {sources = []}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected each source to be one of its 1 reads, but got 1}}
  plan.launch forward @copy rows <2> writes(%t) reads(%x) {sources = [[1]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
kernel.func @copy columns 4 attributes {sym_visibility = "private"} {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected @copy to be a public kernel or bundle}}
  plan.launch forward @copy rows <2> writes(%t) reads(%x) {sources = [[0]]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected to read two operands and any bias, but got 2 buffers}}
  plan.gemm forward writes(%t) reads(%x, %x) {bias}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<2>, but got 'tensor<2x4xf32>'}}
  plan.gemm forward writes(%t) reads(%x, %x) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
}
// -----
plan.program "f" {
  %x = plan.buffer argument "x" {shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %t = plan.buffer temporary : tensor<2x4xf32>
  // expected-error @+1 {{expected to read an input, a cast and its scales, but got 1 buffers}}
  plan.probe forward "x" reads(%x) {block = array<i64: 0, 0>} : tensor<2x4xf32>
}
// -----
plan.program "p" {
  %0 = plan.buffer temporary : tensor<f32>
  // expected-error @+1 {{expected to read at most one grid of scales, but got 2 buffers}}
  plan.spread_scales forward writes(%0) reads(%0, %0) {rows = #step.extent<1>,
      columns = #step.extent<1>, block = array<i64: 0, 0>, layout = #step.scales<>}
      : (tensor<f32>, tensor<f32>) -> tensor<f32>
}
// -----
plan.program "p" {
  %whole = plan.buffer temporary : tensor<64x8xf32>
  // expected-error @+1 {{expected a chunk of a 'plan.buffer', whose rows are one dimension}}
  %chunk = plan.chunk 16 of %whole : (tensor<64x8xf32>) -> tensor<16x8xf32>
}
