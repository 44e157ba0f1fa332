// RUN: f8c-opt %s -split-input-file -verify-diagnostics -f8-check-model -f8-flatten -f8-differentiate

#a = #f8.recipe<tensorwise,
  // expected-warning @+3 {{'history' has no effect on input: it is for scaling = delayed, and this cast is dynamic}}
  // expected-warning @+2 {{'amax' has no effect on input}}
  // expected-warning @+1 {{'recast' has no effect on input}}
  input = <history = 4, amax = max, recast = false, margin = 1, power_of_two = true>,
  // expected-warning @+1 {{'scale' has no effect on weight: it is for scaling = static}}
  weight = <scale = 2>,
  // expected-warning @+2 {{'margin' has no effect on grad_output: a static scale is used as given}}
  // expected-warning @+1 {{'power_of_two' has no effect on grad_output}}
  grad_output = <scaling = static, scale = 2, margin = 1, power_of_two = true>>
// -----
// expected-warning @+1 {{'margin' has no effect on weight: the MX format fixes the scales of mx32}}
#a = #f8.recipe<mxfp8, weight = <margin = 1>>
// expected-warning @+1 {{'amax' has no effect on input: a history of 1 has only one entry}}
#b = #f8.recipe<delayed, input = <history = 1, amax = most_recent>>
// -----
// expected-warning @+1 {{'dtype' has no effect on input: gemm_output runs in high precision}}
#a = #f8.recipe<none, input = <dtype = f8E5M2>>
// expected-warning @+1 {{'margin' has no effect on input_for_grad_weight: gemm_grad_weight runs in high precision}}
#b = #f8.recipe<rowwise_with_gw_hp, input_for_grad_weight = <margin = 1>>
// expected-warning @+1 {{'fast_accum' has no effect on gemm_output: it is for float8 GEMMs}}
#c = #f8.recipe<delayed, gemm_output = <high_precision = true, fast_accum = true>>
// -----
// A key that either use of its tensor takes has an effect, unless the second use has its own.
#a = #f8.recipe<tensorwise, input = <history = 4>, input_for_grad_weight = <scaling = delayed>>
#b = #f8.recipe<rowwise_with_gw_hp, input = <margin = 1>>
#c = #f8.recipe<none, gemm_grad_weight = <high_precision = false>, input = <margin = 1>>
// expected-warning @+1 {{'history' has no effect on input}}
#d = #f8.recipe<tensorwise, input = <history = 4>,
                input_for_grad_weight = <scaling = delayed, history = 2>>
#e = #f8.recipe<delayed, input = <history = 4, amax = most_recent, recast = false, margin = 2>>
// -----
// Only its use says whether a cast's keys apply.
#history = #f8.cast<history = 4>
#a = #f8.recipe<delayed, input = #history>
func.func @f(%x: tensor<2x4xf32>) -> tensor<f32> {
  // expected-warning @+1 {{'history' has no effect on f8.quantize}}
  %q, %s = f8.quantize %x {cast = #history} : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<f32>)
  return %s : tensor<f32>
}
