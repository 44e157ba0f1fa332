// RUN: f8c-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expected a key to be one of dtype, granularity, scaling, scale, history, amax, margin, power_of_two, recast, but got 'histroy'}}
#a = #f8.cast<histroy = 1>
// -----
// expected-error @+1 {{expected each key once, but got 'margin' again}}
#a = #f8.cast<margin = 1, margin = 2>
// -----
// expected-error @+1 {{expected scaling to be one of dynamic, delayed, static, but got 'late'}}
#a = #f8.cast<scaling = late>
// -----
// expected-error @+1 {{expected power_of_two to be one of false, true}}
#a = #f8.cast<power_of_two = 1>
// -----
// expected-error @+1 {{expected dtype to be f8E4M3FN or f8E5M2, but got 'f8E4M3FNUZ'}}
#a = #f8.cast<dtype = f8E4M3FNUZ>
// -----
// expected-error @+1 {{expected scale to be a positive finite f32, but got 0}}
#a = #f8.cast<scale = 0.0>
// -----
// expected-error @+1 {{expected scale to be a positive finite f32, but got -1.5}}
#a = #f8.cast<scale = -1.5>
// -----
// expected-error @+1 {{expected scale to be a positive finite f32, but got inf}}
#a = #f8.cast<scale = 1.0e39>
// -----
// expected-error @+1 {{expected history to be from 1 to 1048576, but got 0}}
#a = #f8.cast<history = 0>
// -----
// expected-error @+1 {{expected history to be from 1 to 1048576, but got 1048577}}
#a = #f8.cast<history = 1048577>
// -----
// expected-error @+1 {{expected margin to be from 0 to 126, but got -1}}
#a = #f8.cast<margin = -1>
// -----
// expected-error @+1 {{expected the preset to be one of tensorwise, delayed, rowwise, rowwise_with_gw_hp, blockwise, mxfp8, tensorwise_pow2, delayed_saturating, none, but got 'fast'}}
#a = #f8.recipe<fast>
// -----
// expected-error @+1 {{gemm_grad_input, gemm_grad_weight, but got 'bias'}}
#a = #f8.recipe<delayed, bias = <history = 1>>
// -----
// expected-error @+1 {{expected a GEMM's dtype to be bf16, f16 or f32, but got 'f64'}}
#a = #f8.recipe<delayed, gemm_grad_weight = <dtype = f64>>
// -----
// expected-error @+1 {{expected at most one f8E5M2 operand in gemm_grad_input, but both grad_output and weight_for_grad_input are f8E5M2}}
#a = #f8.recipe<tensorwise, weight = <dtype = f8E5M2>>
// -----
// expected-error @+1 {{expected tensor granularity for the delayed scaling of input, but got row}}
#a = #f8.recipe<delayed, input = <granularity = row>>
// -----
// expected-error @+1 {{expected a pair of granularities that some preset has in gemm_output, but got mx32 and tensor}}
#a = #f8.recipe<tensorwise, input = <granularity = mx32>>
// -----
// expected-error @+1 {{expected f8.name to be a string, but got 1 : i64}}
func.func private @f(tensor<f32> {f8.name = 1})
// -----
// expected-error @+1 {{expected f8.name or f8.frozen on an argument, but got f8.frozn}}
func.func private @f(tensor<f32> {f8.frozn})
// -----
// expected-error @+1 {{expected f8.frozen to have no value, but got false}}
func.func private @f(tensor<f32> {f8.frozen = false})
// -----
// expected-error @+1 {{expected f8.name or f8.frozen on a result, but got f8.frozn}}
func.func private @f() -> (tensor<f32> {f8.frozn})
