// RUN: f8c-opt %s -f8-flatten -f8-differentiate -f8-expand -split-input-file -verify-diagnostics

!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<f32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<f32>) -> !x
  // expected-error @+1 {{gemm_output cannot take the float8 weight: it runs in high precision; use a recipe in which it is float8}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<none>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<f32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<f32>) -> !x
  // expected-error @+1 {{gemm_grad_input cannot take the float8 weight: it runs in high precision}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<tensorwise, gemm_grad_input = <high_precision = true>>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<2x2xf32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<2x2xf32>) -> !x
  // expected-error @+1 {{gemm_output cannot take the float8 weight: its scales are for blocks of 128 x 128, which granularity tensor cannot apply there; use the recipe blockwise}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<tensorwise>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<256x8xf32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<256x8xf32>) -> !x
  // expected-error @+1 {{gemm_output cannot take the float8 weight: its scales are for blocks of 1 x 32, which granularity block128x128 cannot apply there; use the recipe mxfp8}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<blockwise>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<256x2xf32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<256x2xf32>) -> !x
  // expected-error @+1 {{gemm_grad_input cannot take the float8 weight: its scales are for blocks of 1 x 128, which granularity block128x128 cannot apply there; no recipe can, so store scales for the tensor, its rows or 128 x 128 blocks, or freeze the input}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<blockwise>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<f32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<f32>) -> !x
  // expected-error @+1 {{gemm_output cannot take the float8 weight: mx32 scales are powers of two; add {power_of_two} to 'f8.dequantize'}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<mxfp8>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E5M2>
func.func @f(%x: !x, %q: !q {f8.frozen}, %s: tensor<f32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<f32>) -> !x
  // expected-error @+1 {{gemm_grad_input cannot take the float8 weight: no GEMM takes two f8E5M2 operands; add grad_output = <dtype = e4m3> to the recipe}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<tensorwise>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E5M2>
func.func @f(%q: !q {f8.frozen}, %s: tensor<f32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<f32>) -> !x
  // expected-error @+1 {{gemm_output cannot take the float8 input: no GEMM takes two f8E5M2 operands; store one as f8E4M3FN}}
  %y = f8.linear %w, %w {recipe = #f8.recipe<tensorwise>} : (!x, !x) -> !x
  return %y : !x
}
// -----
!x = tensor<256x256xbf16>
!q = tensor<256x256xf8E4M3FN>
func.func @f(%q: !q {f8.frozen}, %s: tensor<1x256xf32>) -> !x {
  // expected-note @+1 {{it is dequantized here}}
  %w = f8.dequantize %q, %s : (!q, tensor<1x256xf32>) -> !x
  // expected-error @+1 {{its scales differ along the dimension that is summed over, and the other operand, which is float8 already, cannot take them}}
  %y = f8.linear %w, %w {recipe = #f8.recipe<tensorwise>} : (!x, !x) -> !x
  return %y : !x
}
