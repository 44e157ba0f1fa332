// RUN: f8c-opt %s -f8-check-model -split-input-file -verify-diagnostics

// expected-error @+1 {{expected a function with one block that returns a result}}
func.func private @f(tensor<f32>) -> tensor<f32>
// -----
// expected-error @+1 {{expected a function with one block that returns a result}}
func.func @f() {
  return
}
// -----
// expected-error @+1 {{expected a ranked tensor with no encoding, but got 'f32'}}
func.func @f(%x: f32) -> f32 {
  return %x : f32
}
// -----
// expected-error @+1 {{expected a ranked tensor with no encoding, but got 'tensor<*xf32>'}}
func.func @f(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}
// -----
// expected-error @+1 {{expected a rank of at most 8}}
func.func @f(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1x1xf32>
}
// -----
// expected-error @+1 {{expected a static last dimension from 1 to 2^30, but got 'tensor<4x?xf32>'}}
func.func @f(%x: tensor<4x?xf32>) -> tensor<4x?xf32> {
  return %x : tensor<4x?xf32>
}
// -----
// expected-error @+1 {{expected a static last dimension from 1 to 2^30, but got 'tensor<4x0xf32>'}}
func.func @f(%x: tensor<4x0xf32>) -> tensor<4x0xf32> {
  return %x : tensor<4x0xf32>
}
// -----
// expected-error @+1 {{expected at most 2^40 elements}}
func.func @f(%x: tensor<4294967296x4294967296x2xf32>) -> tensor<4294967296x4294967296x2xf32> {
  return %x : tensor<4294967296x4294967296x2xf32>
}
// -----
// expected-error @+1 {{expected a tensor of bf16, f16 or f32, but got 'tensor<4xi16>'}}
func.func @f(%x: tensor<4xi16>) -> tensor<4xi16> {
  return %x : tensor<4xi16>
}
// -----
// expected-error @+1 {{expected a name that is UTF-8, not empty and not '__metadata__', but got ""}}
func.func @f(%x: tensor<f32> {f8.name = ""}) -> tensor<f32> {
  return %x : tensor<f32>
}
// -----
// expected-error @+1 {{expected a name that is UTF-8}}
func.func @f(%x: tensor<f32> {f8.name = "\FF"}) -> tensor<f32> {
  return %x : tensor<f32>
}
// -----
// expected-note @+1 {{it is first used here}}
func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  // expected-error @+1 {{expected each tensor and gradient to have a name of its own, but got 'arg0.grad' twice}}
  %y = f8.param "arg0.grad" : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  // expected-error @+1 {{expected an f8 op or an elementwise float op that f8c knows, but got 'arith.remf'}}
  %y = arith.remf %x, %x : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{expected one value for all elements; use 'f8.param' for a table}}
  %y = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %y : tensor<2xf32>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf16> {
  // expected-error @+1 {{expected to round to_nearest_even, but got toward_zero}}
  %y = arith.truncf %x toward_zero : tensor<2x4xf32> to tensor<2x4xf16>
  return %y : tensor<2x4xf16>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xf8E5M2> {
  // expected-error @+1 {{expected a tensor of bf16, f16 or f32, but got 'tensor<2x4xf8E5M2>'}}
  %y = arith.truncf %x : tensor<2x4xf32> to tensor<2x4xf8E5M2>
  return %y : tensor<2x4xf8E5M2>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<2x4xi1> {
  // expected-error @+1 {{expected a tensor of bf16, f16 or f32, but got 'tensor<2x4xi1>'}}
  %y = arith.cmpf olt, %x, %x : tensor<2x4xf32>
  return %y : tensor<2x4xi1>
}
// -----
// expected-error @+1 {{the attribute 'f8.recipie' has no meaning here}}
func.func @f(%x: tensor<f32>) -> tensor<f32> attributes {f8.recipie = #f8.recipe<none>} {
  return %x : tensor<f32>
}
// -----
// expected-error @+1 {{the attribute 'step.parameter' has no meaning here}}
func.func @f(%x: tensor<f32> {other.note, step.parameter}) -> tensor<f32> {
  return %x : tensor<f32>
}
// -----
func.func @f(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{the attribute 'f8.frozen' has no meaning here}}
  %y = arith.negf %x {f8.frozen} : tensor<f32>
  return %y : tensor<f32>
}

// -----
func.func @unknown_function(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{that f8c knows, but got 'math.atan'}}
  %y = math.atan %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----
func.func @shapes_that_only_may_agree(%any: tensor<?x4xf32>, %x: tensor<3x4xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{expected operands with the shape of 'tensor<?x4xf32>', but got 'tensor<3x4xf32>'}}
  %y = "arith.addf"(%any, %x) : (tensor<?x4xf32>, tensor<3x4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// -----
func.func @arithmetic_in_f64(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected ': f32', since only 'f8.broadcast' takes an f64}}
  %two = arith.constant 2.0
  %root = math.sqrt %two : f64
  %y = f8.broadcast %root, %x : (f64, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----
func.func @empty_slice(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{expected a static last dimension from 1 to 2^30}}
  %a, %b = f8.split %x : (tensor<4xf32>) -> (tensor<4xf32>, tensor<0xf32>)
  return %a : tensor<4xf32>
}
// -----
func.func @f(%q: tensor<2x4xf8E5M2> {f8.frozen}, %s: tensor<f32>) -> tensor<2x4xf32> {
  // expected-note @+1 {{it is dequantized here}}
  %x = f8.dequantize %q, %s : (tensor<2x4xf8E5M2>, tensor<f32>) -> tensor<2x4xf32>
  // expected-error @+1 {{'f8.relu' op cannot take the result of 'f8.dequantize', which is only for the input or weight of 'f8.linear' and the weight of a loss; widen the float8 with 'arith.extf'}}
  %y = f8.relu %x : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
// -----
// expected-error @+1 {{expected a float8 argument to be f8.frozen, or to be used only by 'f8.dequantize' to one type}}
func.func @f(%q: tensor<2x4xf8E5M2>) -> tensor<2x4xf32> {
  %x = arith.extf %q : tensor<2x4xf8E5M2> to tensor<2x4xf32>
  return %x : tensor<2x4xf32>
}
// -----
func.func @f(%x: tensor<2x4xf32>) -> tensor<f32> {
  %q, %s = f8.quantize %x {name = "a"} : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<f32>)
  // expected-error @+1 {{expected a name that is UTF-8, not empty and no other cast's, but got "a"}}
  %r, %t = f8.quantize %x {name = "a"} : (tensor<2x4xf32>) -> (tensor<2x4xf8E4M3FN>, tensor<f32>)
  return %t : tensor<f32>
}
// -----
!q = tensor<?x4xf8E4M3FN>
func.func @f(%x: tensor<?x4xf32>) -> !q {
  %q, %s = f8.quantize %x {cast = #f8.cast<granularity = block128x128>}
      : (tensor<?x4xf32>) -> (!q, tensor<?x1xf32>)
  // expected-error @+1 {{expected static rows for blocks of 128 x 128; cast dynamic ones with granularity = block1x128}}
  %y = f8.dequantize %q, %s : (!q, tensor<?x1xf32>) -> tensor<?x4xf32>
  return %q : !q
}
// -----
func.func @f(%ids: tensor<4xi32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot take 'tensor<4xi32>', since integers are only for}}
  %y = arith.sitofp %ids : tensor<4xi32> to tensor<4xf32>
  return %y : tensor<4xf32>
}
// -----
func.func @f(%choices: tensor<4x2xi32>) -> tensor<3xi32> {
  %ends, %order = f8.route %choices : (tensor<4x2xi32>) -> (tensor<3xi32>, tensor<4x2xi32>)
  // expected-error @+1 {{cannot take 'tensor<3xi32>', since integers are only for}}
  return %ends : tensor<3xi32>
}
