// RUN: f8c-opt %s -split-input-file -verify-diagnostics

func.func @f() {
  // expected-error @+1 {{expected a static shape, but got 'tensor<?x4xf32>'}}
  %w = f8.param "w" : tensor<?x4xf32>
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{must be ranked tensor of bfloat16 type or 16-bit float or 32-bit float or f8E4M3FN type or f8E5M2 type values, but got 'tensor<4xf64>'}}
  %w = f8.param "w" : tensor<4xf64>
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{expected 'f32_gradient' or 'frozen' or 'name', but got 'freeze'}}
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
  // expected-error @+1 {{expected 'recipe' or 'transposed', but got 'recipie'}}
  %y = f8.linear %x, %w {recipie = #f8.recipe<none>} : (tensor<?x4xbf16>, tensor<2x4xbf16>) -> tensor<?x2xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x4xbf16>) {
  %w = f8.param "w" : tensor<2x4xbf16>
  // expected-error @+1 {{expected the input's last dimension to be 2 for weight}}
  %y = f8.linear %x, %w {transposed} : (tensor<?x4xbf16>, tensor<2x4xbf16>) -> tensor<?x2xbf16>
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

// -----
func.func @gelu_form(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected approximate to be "none" or "tanh", but got "fast"}}
  %y = f8.gelu %x {approximate = "fast"} : tensor<4xf32>
  return
}

// -----
func.func @norm_without_eps(%x: tensor<4xf32>) {
  // expected-error @+1 {{requires attribute 'eps'}}
  %y = f8.rms_norm %x : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----
func.func @negative_eps(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected eps to be a finite f32 and not negative}}
  %y = f8.rms_norm %x {eps = -1.0} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----
func.func @norm_of_a_scalar(%x: tensor<f32>) {
  // expected-error @+1 {{expected an input with a static last dimension}}
  %y = f8.layer_norm %x {eps = 1.0} : (tensor<f32>) -> tensor<f32>
  return
}

// -----
func.func @shift_shape(%x: tensor<4xf32>, %s: tensor<1xf32>) {
  // expected-error @+1 {{expected the shift to be 'tensor<4xf32>', but got 'tensor<1xf32>'}}
  %y = f8.layer_norm %x, %x, %s {eps = 1.0} : (tensor<4xf32>, tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  return
}

// -----
!t = tensor<4xf32>
func.func @norm_operands(%x: !t) {
  // expected-error @+1 {{expected at most an input, a gain and a shift, but got 4 operands}}
  %y = f8.layer_norm %x, %x, %x, %x {eps = 1.0} : (!t, !t, !t, !t) -> !t
  return
}

// -----
func.func @norm_result(%x: tensor<?x4xf32>) {
  // expected-error @+1 {{expected the result to be 'tensor<?x4xbf16>', but got 'tensor<2x4xbf16>'}}
  %y = f8.rms_norm %x {eps = 1.0} : (tensor<?x4xf32>) -> tensor<2x4xbf16>
  return
}

// -----
func.func @broadcast_rank(%v: tensor<1x4xf32>, %x: tensor<4xf32>) {
  // expected-error @+1 {{expected a rank of at most that of 'tensor<4xf32>'}}
  %y = f8.broadcast %v, %x : (tensor<1x4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----
func.func @broadcast_size(%v: tensor<3x4xf32>, %x: tensor<?x4xf32>) {
  // expected-error @+1 {{expected dimension 0 of 'tensor<3x4xf32>' to be 1 or to match 'tensor<?x4xf32>'}}
  %y = f8.broadcast %v, %x : (tensor<3x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}

// -----
func.func @broadcast_result(%v: f32, %x: tensor<4xbf16>) {
  // expected-error @+1 {{expected the result to be 'tensor<4xbf16>', but got 'tensor<4xf32>'}}
  %y = f8.broadcast %v, %x : (f32, tensor<4xbf16>) -> tensor<4xf32>
  return
}

// -----
func.func @split_widths(%x: tensor<?x5xf32>) {
  // expected-error @+1 {{expected the widths of the slices to add up to 5, but got 4}}
  %a, %b = f8.split %x : (tensor<?x5xf32>) -> (tensor<?x2xf32>, tensor<?x2xf32>)
  return
}

// -----
func.func @split_type(%x: tensor<?x5xf32>) {
  // expected-error @+1 {{expected a slice to be 'tensor<?x3xf32>', but got 'tensor<?x3xbf16>'}}
  %a, %b = f8.split %x : (tensor<?x5xf32>) -> (tensor<?x2xf32>, tensor<?x3xbf16>)
  return
}

// -----
func.func @split_dynamic(%x: tensor<5xf32>) {
  // expected-error @+1 {{expected each slice to have a static width}}
  %a, %b = f8.split %x : (tensor<5xf32>) -> (tensor<2xf32>, tensor<?xf32>)
  return
}
// -----
func.func @f() {
  // expected-error @+1 {{expected a float8 parameter to be {frozen}; to train it, give it a wider type}}
  %w = f8.param "w" : tensor<2x4xf8E4M3FN>
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %a: tensor<2xf32>) {
  // expected-error @+1 {{expected the amax to be one element, but got 'tensor<2xf32>'}}
  %q, %s = f8.quantize %x, %a : (tensor<2x4xf32>, tensor<2xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<f32>)
  return
}
// -----
func.func @f(%x: tensor<2x4xf32>, %a: tensor<f32>) {
  // expected-error @+1 {{expected tensor granularity for a cast that is given its amax, but got row}}
  %q, %s = f8.quantize %x, %a {cast = #f8.cast<granularity = row>}
      : (tensor<2x4xf32>, tensor<f32>) -> (tensor<2x4xf8E4M3FN>, tensor<2x1xf32>)
  return
}
// -----
func.func @f(%q: tensor<4xf8E5M2>, %s: tensor<f32>) {
  // expected-error @+1 {{expected an input of rank 2 or more, but got 'tensor<4xf8E5M2>'}}
  %w = f8.dequantize %q, %s : (tensor<4xf8E5M2>, tensor<f32>) -> tensor<4xbf16>
  return
}
// -----
func.func @f(%q: tensor<4x?xf8E5M2>, %s: tensor<f32>) {
  // expected-error @+1 {{expected an input with a static last dimension}}
  %w = f8.dequantize %q, %s : (tensor<4x?xf8E5M2>, tensor<f32>) -> tensor<4x?xbf16>
  return
}
// -----
func.func @f(%q: tensor<256x256xf8E5M2>, %s: tensor<4x4xf32>) {
  // expected-error @+1 {{expected a scale for the tensor, or for each row, column or block of 128 x 128, 1 x 128 or 1 x 32 of 'tensor<256x256xf8E5M2>', but got 'tensor<4x4xf32>'}}
  %w = f8.dequantize %q, %s : (tensor<256x256xf8E5M2>, tensor<4x4xf32>) -> tensor<256x256xbf16>
  return
}
// -----
func.func @f(%q: tensor<?x4xf8E5M2>, %s: tensor<?xf32>) {
  // expected-error @+1 {{expected a scale for the tensor, or for each row, column or block of 128 x 128, 1 x 128 or 1 x 32 of 'tensor<?x4xf8E5M2>', but got 'tensor<?xf32>'}}
  %w = f8.dequantize %q, %s : (tensor<?x4xf8E5M2>, tensor<?xf32>) -> tensor<?x4xbf16>
  return
}
// -----
func.func @f(%q: tensor<?x?x4xf8E5M2>, %s: tensor<?x1xf32>) {
  // expected-error @+1 {{expected a scale for the tensor, or for each row, column or block of 128 x 128, 1 x 128 or 1 x 32 of 'tensor<?x?x4xf8E5M2>', but got 'tensor<?x1xf32>'}}
  %w = f8.dequantize %q, %s : (tensor<?x?x4xf8E5M2>, tensor<?x1xf32>) -> tensor<?x?x4xbf16>
  return
}
// -----
func.func @f(%q: tensor<2x4xf8E5M2>, %s: tensor<f32>) {
  // expected-error @+1 {{expected the result to be 'tensor<2x4xbf16>', but got 'tensor<4x2xbf16>'}}
  %w = f8.dequantize %q, %s : (tensor<2x4xf8E5M2>, tensor<f32>) -> tensor<4x2xbf16>
  return
}
