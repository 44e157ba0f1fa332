// RUN: f8c-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expected a number, or a dimension such as d0}}
#a = #step.extent<rows>
// -----
// expected-error @+1 {{expected a factor that is not negative and a positive divisor, but got 1 and 0}}
#a = #step.extent<d0 ceildiv 0>
// -----
// expected-error @+1 {{expected rows and a depth that are not negative and a positive padding, but got 1, 0 and 0}}
#a = #step.scales<rows = 1, padding = 0>
// -----
func.func @f(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{must be matrix of bf16, f16 or f32 with static columns, but got 'tensor<?x4xf32>'}}
  %m = step.amax %x : tensor<?x4xf32>
  return
}
// -----
func.func @f(%x: tensor<4x?xf32, #step.extent<d0>>) {
  // expected-error @+1 {{must be matrix of bf16, f16 or f32 with static columns, but got 'tensor<4x?xf32, #step.extent<d0>>'}}
  %m = step.amax %x : tensor<4x?xf32, #step.extent<d0>>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected to end with 'step.yield', and to stand just before the return}}
  step.backward {
    step.yield %x : tensor<2x4xf32>
  }
  %m = step.amax %x : tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected its block to take the gradients of (), but got ('tensor<2x4xf32>')}}
  step.backward {
  ^bb0(%dy: tensor<2x4xf32>):
    step.yield %dy : tensor<2x4xf32>
  }
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected its block to yield the gradients of ('tensor<2x4xf32>'), but got ()}}
  step.backward {
    step.yield
  }
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %dy: tensor<2x3xf32>, %w: tensor<3x4xf32>) {
  // expected-error @+1 {{expected gemm_grad_input or gemm_grad_weight, but got gemm_output}}
  %g = step.linear_grad gemm_output %dy of %x, %w {recipe = #f8.recipe<none>}
      : (tensor<2x3xf32>, tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %dy: tensor<2x3xf32>, %w: tensor<4x3xf32>) {
  // expected-error @+1 {{expected the weight to be #step.extent<3> by #step.extent<4>, but got 'tensor<4x3xf32>'}}
  %g = step.linear_grad gemm_grad_input %dy of %x, %w {recipe = #f8.recipe<none>}
      : (tensor<2x3xf32>, tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %dy: tensor<5x3xf32>, %w: tensor<3x4xf32>) {
  // expected-error @+1 {{expected the output's gradient to be #step.extent<2> by #step.extent<3>, but got 'tensor<5x3xf32>'}}
  %g = step.linear_grad gemm_grad_input %dy of %x, %w {recipe = #f8.recipe<none>}
      : (tensor<5x3xf32>, tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %dy: tensor<2x3xf32>, %w: tensor<3x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<3> by #step.extent<4>, but got 'tensor<2x4xf32>'}}
  %g = step.linear_grad gemm_grad_weight %dy of %x, %w {recipe = #f8.recipe<none>}
      : (tensor<2x3xf32>, tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected to round only among bf16, f16 and f32, but got 'f32' to 'i1'}}
  %y = step.broadcast %x : (tensor<2x4xf32>) -> tensor<2x4xi1>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected inputs that spread to 'tensor<3x4xf32>', but got 'tensor<2x4xf32>'}}
  %y = step.broadcast %x : (tensor<2x4xf32>) -> tensor<3x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a slice within 4 columns, but got 2 from 3}}
  %y = step.slice %x from 3 : (tensor<2x4xf32>) -> tensor<2x2xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<2>, but got 'tensor<1x2xf32>'}}
  %y = step.slice %x from 0 : (tensor<2x4xf32>) -> tensor<1x2xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected 'tensor<4x4xf32>' to hold #step.extent<3> copies of the rows of 'tensor<2x4xf32>'}}
  %y = step.repeat %x run <1> copies <3> : (tensor<2x4xf32>) -> tensor<4x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected 'tensor<2x4xf32>' to hold #step.extent<3> copies of the rows of 'tensor<1x4xf32>'}}
  %y = step.reduce_repeats %x run <1> copies <3> : (tensor<2x4xf32>) -> tensor<1x4xf32>
  return
}
// -----
func.func @f(%x: tensor<4xbf16>) {
  // expected-error @+1 {{expected its block to take and yield f32 for each float, and i1 for a mask}}
  %y = step.map "copy" (%x) : (tensor<4xbf16>) -> tensor<4xbf16> {
  ^bb0(%element: bf16):
    step.yield %element : bf16
  }
  return
}
// -----
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected inputs that spread to 'tensor<5xf32>', but got 'tensor<4xf32>'}}
  %y = step.map "copy" (%x) : (tensor<4xf32>) -> tensor<5xf32> {
  ^bb0(%element: f32):
    step.yield %element : f32
  }
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %y = step.map "tanh" (%x) : (tensor<2x4xf32>) -> tensor<2x4xf32> {
  ^bb0(%element: f32):
    // expected-error @+1 {{expected arithmetic on f32 and i1 that every target has, but got 'math.tanh' of type '(f32) -> f32'}}
    %tanh = math.tanh %element : f32
    step.yield %tanh : f32
  }
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a float8 result to be a copy, since only casts round to float8}}
  %y = step.map "copy" (%x) : (tensor<2x4xf32>) -> tensor<2x4xf8E4M3FN> {
  ^bb0(%element: f32):
    step.yield %element : f32
  }
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected each piece to be #step.extent<3> by #step.extent<4>, but got 'tensor<2x4xf32>'}}
  %y = step.concat %x, %x : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<3x8xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<8>, but got 'tensor<2x7xf32>'}}
  %y = step.concat %x, %x : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x7xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<1>, but got 'tensor<2xf32>'}}
  %y = step.row_reduce %x : (tensor<2x4xf32>) -> tensor<2xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<4>, but got 'tensor<4xf32>'}}
  %y = step.column_sum %x band 1 : (tensor<2x4xf32>) -> tensor<4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<1> by #step.extent<4>, but got 'tensor<2x1xf32>'}}
  %y = step.amaxes columns %x : (tensor<2x4xf32>) -> tensor<2x1xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %m = step.amax %x : tensor<2x4xf32>
  // expected-error @+1 {{expected at most two amaxes, and two with 'recast', but got 1}}
  %s = step.scale 448.0 over %m {recast}
  return
}
// -----
func.func @f(%m: tensor<f32>) {
  // expected-error @+1 {{expected each amax to come from 'step.amax' or 'step.state'}}
  %s = step.scale 448.0 over %m
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{expected to be used only as the scale or the guess of 'step.cast'}}
  %s = step.scale 1.0
  %m = step.amax %s : tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{expected its scale to come from 'step.scale'}}
  %q:3 = step.cast %x by %s : tensor<2x4xf32> to tensor<2x4xf8E4M3FN>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %past, %record, %used = step.state "x" max of 4
  %m = step.amax %x : tensor<2x4xf32>
  %s = step.scale 448.0 over %m
  // expected-error @+1 {{expected to record its scale's last amax in the record of a 'step.state'}}
  %q:3 = step.cast %x by %s records %m in %used : tensor<2x4xf32> to tensor<2x4xf8E4M3FN>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %past, %record, %used = step.state "x" max of 4
  %m = step.amax %x : tensor<2x4xf32>
  %s = step.scale 448.0 over %m
  // expected-error @+1 {{expected its guess to be a 'step.scale' over the past of its state}}
  %q:3 = step.cast %x by %s guess %s records %m in %record
      : tensor<2x4xf32> to tensor<2x4xf8E4M3FN>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %m = step.amax %x : tensor<2x4xf32>
  %s = step.scale 448.0 over %m
  // expected-error @+1 {{expected the float8 matrix to be #step.extent<4> by #step.extent<2>, but got 'tensor<2x4xf8E4M3FN>'}}
  %q:3 = step.cast transposed %x by %s : tensor<2x4xf32> to tensor<2x4xf8E4M3FN>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a block of [1, 0], [0, 1], or several elements whose sides are powers of two up to 128, but got [1, 48]}}
  %q, %grid, %inverse = step.block_cast %x in [1, 48] {scales = #step.scales<>}
      : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<2x1xf32>, tensor<2x1xf32>)
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a reduction's amaxes for whole rows of the result, and no other block to have amaxes or a side of 0}}
  %q, %grid, %inverse = step.block_cast %x in [1, 0] {scales = #step.scales<>}
      : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<2x1xf32>, tensor<2x1xf32>)
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  %m = step.amaxes columns %x : (tensor<2x4xf32>) -> tensor<1x4xf32>
  // expected-error @+1 {{expected the amaxes to be #step.extent<2> by #step.extent<1>, but got 'tensor<1x4xf32>'}}
  %q, %grid, %inverse = step.block_cast %x in [1, 0] over %m {scales = #step.scales<>}
      : (tensor<2x4xf32>, tensor<1x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<2x1xf32>, tensor<2x1xf32>)
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the grid of scales to be #step.extent<2> by #step.extent<2>, but got 'tensor<2x1xf32>'}}
  %q, %grid, %inverse = step.block_cast %x in [1, 2] {scales = #step.scales<>}
      : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<2x1xf32>, tensor<2x1xf32>)
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %q: tensor<2x4xf8E4M3FN>, %s: tensor<f32>) {
  // expected-error @+1 {{expected the float8 matrix to be #step.extent<4> by #step.extent<2>, but got 'tensor<2x4xf8E4M3FN>'}}
  step.probe "x" (%x, %q, %s) {block = array<i64: 0, 0>, transposed}
      : tensor<2x4xf32>, tensor<2x4xf8E4M3FN>, tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %q: tensor<2x4xf8E4M3FN>) {
  // expected-error @+1 {{expected two float8 operands or two of one type, but got 'f32' and 'f8E4M3FN'}}
  %y = step.gemm %x, %q : tensor<2x4xf32>, tensor<2x4xf8E4M3FN> -> tensor<2x2xf32>
  return
}
// -----
func.func @f(%q: tensor<2x4xf8E4M3FN>) {
  // expected-error @+1 {{expected 2 inverse scales for operands of 'f8E4M3FN', but got 0}}
  %y = step.gemm %q, %q : tensor<2x4xf8E4M3FN>, tensor<2x4xf8E4M3FN> -> tensor<2x2xf32>
  return
}
// -----
func.func @f(%q: tensor<2x4xf8E4M3FN>, %s: tensor<2x1xf32>) {
  // expected-error @+1 {{expected 'scales' if an inverse scale is a grid, and only then}}
  %y = step.gemm %q, %q times %s, %s : tensor<2x1xf32>, tensor<2x1xf32>
      : tensor<2x4xf8E4M3FN>, tensor<2x4xf8E4M3FN> -> tensor<2x2xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the right operand to be #step.extent<4> by #step.extent<4>, but got 'tensor<2x4xf32>'}}
  %y = step.gemm %x, transposed %x : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the result to be #step.extent<2> by #step.extent<2>, but got 'tensor<2x4xf32>'}}
  %y = step.gemm %x, %x : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected the bias to be #step.extent<1> by #step.extent<2>, but got 'tensor<2x4xf32>'}}
  %y = step.gemm %x, %x plus %x : tensor<2x4xf32>
      : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x2xf32>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected @missing to be a public kernel or bundle}}
  %y = step.launch @missing rows <2> (%x) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected 0 extents for its kernel's sizes, but got 1}}
  %y = step.launch @copy rows <2> (%x) {extents = [#step.extent<2>]}
      : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected to write buffers of ('f32') as its kernel does, but got ('bf16')}}
  %y = step.launch @copy rows <2> (%x) : (tensor<2x4xf32>) -> tensor<2x4xbf16>
  return
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected to read buffers of ('f32') as its kernel does, but got ()}}
  %y = step.launch @copy rows <2> () : () -> tensor<2x4xf32>
  return
}
// -----
kernel.func @copy columns 4 {
^bb0(%out: !kernel.ref<f32>, %in: !kernel.ref<f32>):
  kernel.elements {
    %x = kernel.load %in : !kernel.ref<f32>
    kernel.store %x to %out : !kernel.ref<f32>
  }
}
func.func @f(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected to update only the results of launches, and amax records}}
  step.launch @copy rows <2> updates (%x : tensor<2x4xf32>) (%x) : (tensor<2x4xf32>) -> ()
  return
}
// -----
func.func @f(%scales: tensor<2x2xf32>) {
  // expected-error @+1 {{expected each block of #step.scales<rows = 1> to lie inside a block of [128, 128]}}
  %0 = step.spread_scales (%scales) in [128, 128] of <256> by <256> {layout = #step.scales<rows = 1>}
      : (tensor<2x2xf32>) -> tensor<256x1xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected a result with the elements of 'tensor<4x8xf32>'}}
  %y = step.reshape %x : (tensor<4x8xf32>) -> tensor<2x8xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected a number of columns that divides 8, and a stride from 0 to 8}}
  %y = step.shuffle %x [0, 1, 2] stride 0 : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected to read within 8 columns}}
  %y = step.shuffle %x [1, 2] stride 2 : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}
// -----
func.func @f(%x: tensor<4x2xi64>) {
  // expected-error @+1 {{expected the input to be}}
  %y = step.to_float %x : (tensor<4x2xi64>) -> tensor<4x1xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected a size of 16, 32, 64 or 128 that divides 8, but got 4}}
  %y = step.segment_sum 4 of %x : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected at most one of 'amax' and 'max'}}
  %y = step.row_reduce amax max %x : (tensor<4x8xf32>) -> tensor<4x1xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected at least one operand, and a result for each}}
  step.begin_chunks 16 of %x : (tensor<4x8xf32>) -> ()
  return
}
// -----
func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected the rows of a chunk to be one dimension}}
  %y = step.begin_chunks 16 of %x : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}
// -----
func.func @f(%x: tensor<4x8xbf16>) {
  // expected-error @+1 {{expected a chunk of 'tensor<4x8xbf16>'}}
  %y = step.begin_chunks 16 of %x : (tensor<4x8xbf16>) -> tensor<?x8xf32, #step.extent<d1>>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32, #step.extent<d1>>) {
  // expected-error @+1 {{expected the body to compute each operand, and a GEMM each sum}}
  %y = step.end_chunks %x : (tensor<?x8xf32, #step.extent<d1>>) -> tensor<4x8xf32>
  return
}
