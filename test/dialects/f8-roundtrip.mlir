// RUN: f8c-opt %s | f8c-opt | FileCheck %s

// CHECK-LABEL: @ops
// CHECK-SAME: {f8.frozen, f8.name = "x"}
func.func @ops(%x: tensor<?x4xbf16> {f8.name = "x", f8.frozen}) -> tensor<f32> {
  // CHECK: f8.param "w" {frozen} : tensor<2x4xf32>
  %w = f8.param "w" {frozen} : tensor<2x4xf32>
  %b = f8.param "b" : tensor<2xf16>
  // CHECK: f8.linear %arg0, %0, %1 : (tensor<?x4xbf16>, tensor<2x4xf32>, tensor<2xf16>) -> tensor<?x2xbf16>
  %y = f8.linear %x, %w, %b : (tensor<?x4xbf16>, tensor<2x4xf32>, tensor<2xf16>) -> tensor<?x2xbf16>
  // CHECK: f8.relu %2 : tensor<?x2xbf16>
  %a = f8.relu %y : tensor<?x2xbf16>
  // CHECK: f8.quantize %3 {cast = #f8.cast<>}
  %q, %s = f8.quantize %a {cast = #f8.cast<>} : (tensor<?x2xbf16>) -> (tensor<?x2xf8E4M3FN>, tensor<f32>)
  // CHECK: f8.quantize %3 {cast = #f8.cast<granularity = mx32>}
  %m, %g = f8.quantize %a {cast = #f8.cast<granularity = mx32>}
      : (tensor<?x2xbf16>) -> (tensor<?x2xf8E4M3FN>, tensor<?x1xf32>)
  return %s : tensor<f32>
}

// CHECK-LABEL: @float8_operands
func.func @float8_operands(%x: tensor<?x4xbf16>, %amax: tensor<1xf32>, %s: tensor<2xf32>) {
  // CHECK: f8.quantize %arg0, %arg1 {name = "fc.input"}
  %q, %t = f8.quantize %x, %amax {name = "fc.input"}
      : (tensor<?x4xbf16>, tensor<1xf32>) -> (tensor<?x4xf8E4M3FN>, tensor<f32>)
  // CHECK: %[[CODES:.*]] = f8.param "w" {frozen} : tensor<2x4xf8E5M2>
  %codes = f8.param "w" {frozen} : tensor<2x4xf8E5M2>
  // CHECK: f8.dequantize %[[CODES]], %arg2 {power_of_two} : (tensor<2x4xf8E5M2>, tensor<2xf32>) -> tensor<2x4xf16>
  %w = f8.dequantize %codes, %s {power_of_two} : (tensor<2x4xf8E5M2>, tensor<2xf32>) -> tensor<2x4xf16>
  return
}

// CHECK-LABEL: @keys_in_any_order
// CHECK-SAME: <dtype = f8E5M2, granularity = tensor, scaling = delayed, scale = 0.1, history = 1024, amax = most_recent, margin = 2, power_of_two = false>
func.func private @keys_in_any_order() attributes {cast = #f8.cast<
    power_of_two = false, margin = 2, amax = most_recent, history = 1024, scale = 0.1,
    scaling = delayed, granularity = tensor, dtype = f8E5M2>}

// CHECK-LABEL: @scales
// CHECK-SAME: [#f8.cast<scale = 2.0>, #f8.cast<scale = 1.e-30>, #f8.cast<scale = 123456790.0>]
func.func private @scales() attributes {
    casts = [#f8.cast<scale = 2>, #f8.cast<scale = 1.0e-30>, #f8.cast<scale = 123456789>]}

#short = #f8.cast<history = 1>
// CHECK-LABEL: @overrides
// CHECK-SAME: <delayed, input = <history = 1>, weight_for_grad_input = <margin = 0>, gemm_grad_weight = <fast_accum = true, high_precision = true, dtype = f32>>
func.func private @overrides() attributes {recipe = #f8.recipe<delayed,
    gemm_grad_weight = <dtype = f32, high_precision = true, fast_accum = true>,
    weight_for_grad_input = <margin = 0>, input = #short>}

// A cast that no GEMM makes may be anything, and pairs of granularities go in either order.
// CHECK-LABEL: @near_misses
func.func private @near_misses() attributes {
    a = #f8.recipe<none, input = <dtype = f8E5M2>, weight = <dtype = f8E5M2>>,
    b = #f8.recipe<tensorwise, weight = <granularity = row>>}
