// RUN: f8c-opt %s -split-input-file -verify-diagnostics

func.func @f(%x: tensor<?x4xf32>, %w: tensor<?x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected the weight to be a static [vocabulary, in] matrix}}
  %loss = f8.linear_cross_entropy %x, %w, %labels : (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<16777216x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected a vocabulary of 1 to 16777215 tokens, but got 16777216}}
  %loss = f8.linear_cross_entropy %x, %w, %labels : (tensor<?x4xf32>, tensor<16777216x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected the input's last dimension to be 3 for weight}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {transposed} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected the labels to be 'tensor<?x?xi64>' for the input}}
  %loss = f8.linear_cross_entropy %x, %w, %labels : (tensor<?x?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected the result to be tensor<f32>, but got 'tensor<?xf32>'}}
  %loss = f8.linear_cross_entropy %x, %w, %labels : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<?xf32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected reduction to be "mean" or "sum", but got "none"}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {reduction = "none"} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected ignore_index to be from -16777215 to 16777215, but got 16777216}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {ignore_index = 16777216} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected soft_cap to be a positive finite f32, but got 0}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {soft_cap = 0} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected soft_cap to be a positive finite f32, but got -3}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {soft_cap = -30.0} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{expected chunk to be a multiple of 16 from 16 to 2^30, but got 100}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {chunk = 100} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x4xf32>, %labels: tensor<?xi64>) {
  // expected-error @+1 {{but got 'softcap'}}
  %loss = f8.linear_cross_entropy %x, %w, %labels {softcap = 30.0} : (tensor<?x4xf32>, tensor<3x4xf32>, tensor<?xi64>) -> tensor<f32>
  return
}
