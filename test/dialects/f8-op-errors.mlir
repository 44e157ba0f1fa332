// RUN: f8c-opt %s -split-input-file -verify-diagnostics

func.func @f() {
  // expected-error @+1 {{expected a static shape, but got 'tensor<?x4xf32>'}}
  %w = f8.param "w" : tensor<?x4xf32>
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{must be ranked tensor of bfloat16 type or 16-bit float or 32-bit float values, but got 'tensor<4xf64>'}}
  %w = f8.param "w" : tensor<4xf64>
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{expected 'frozen' or 'name', but got 'freeze'}}
  %w = f8.param "w" {freeze} : tensor<4xf32>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>) {
  // expected-error @+1 {{expected no attribute, but got 'inplace'}}
  %y = f8.relu %x {inplace} : tensor<?x4xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>, %w: tensor<2x4xbf16>) {
  // expected-error @+1 {{expected 'recipe', but got 'recipie'}}
  %y = f8.linear %x, %w {recipie = #f8.recipe<none>} : (tensor<?x4xbf16>, tensor<2x4xbf16>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>) {
  // expected-error @+1 {{expected the weight to be a static [out, in] matrix, but got 'tensor<?x4xbf16>'}}
  %y = f8.linear %x, %x : (tensor<?x4xbf16>, tensor<?x4xbf16>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>, %w: tensor<4x2xbf16>) {
  // expected-error @+1 {{expected the input's last dimension to be 2 for weight 'tensor<4x2xbf16>', but got 'tensor<?x4xbf16>'}}
  %y = f8.linear %x, %w : (tensor<?x4xbf16>, tensor<4x2xbf16>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>, %w: tensor<2x4xbf16>, %b: tensor<4xf32>) {
  // expected-error @+1 {{expected the bias to be 'tensor<2xf32>', but got 'tensor<4xf32>'}}
  %y = f8.linear %x, %w, %b : (tensor<?x4xbf16>, tensor<2x4xbf16>, tensor<4xf32>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>, %w: tensor<2x4xbf16>) {
  // expected-error @+1 {{expected the result to be 'tensor<?x2xbf16>', but got 'tensor<8x2xbf16>'}}
  %y = f8.linear %x, %w : (tensor<?x4xbf16>, tensor<2x4xbf16>) -> tensor<8x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>, %w: tensor<2x4xbf16>) {
  // expected-error @+1 {{expected the dtype of gemm_output to be 'bf16', but got 'f32'}}
  %y = f8.linear %x, %w {recipe = #f8.recipe<none, gemm_output = <dtype = f32>>} : (tensor<?x4xbf16>, tensor<2x4xbf16>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected an input of rank 2, but got 'tensor<4xf32>'}}
  %q, %s = f8.quantize %x : (tensor<4xf32>) -> (tensor<4xf8E4M3FN>, tensor<f32>)
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>) {
  // expected-error @+1 {{expected the result to be 'tensor<?x4xf8E4M3FN>', but got 'tensor<?x4xf8E5M2>'}}
  %q, %s = f8.quantize %x : (tensor<?x4xbf16>) -> (tensor<?x4xf8E5M2>, tensor<f32>)
  return
}
// -----
func.func @f(%x: tensor<129x300xf32>) {
  // expected-error @+1 {{expected the scale to be 'tensor<2x3xf32>', but got 'tensor<f32>'}}
  %q, %s = f8.quantize %x {cast = #f8.cast<granularity = block128x128>}
      : (tensor<129x300xf32>) -> (tensor<129x300xf8E4M3FN>, tensor<f32>)
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>) {
  // expected-error @+1 {{expected tensor granularity for the static scaling of the cast, but got row}}
  %q, %s = f8.quantize %x {cast = #f8.cast<granularity = row, scaling = static>}
      : (tensor<?x4xbf16>) -> (tensor<?x4xf8E4M3FN>, tensor<?x1xf32>)
  return
}
