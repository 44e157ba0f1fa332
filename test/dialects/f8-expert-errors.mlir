// RUN: f8c-opt %s -split-input-file -verify-diagnostics

func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x2x4xf32>, %ends: tensor<?xi32>) {
  // expected-error @+1 {{expected the ends to be a static list of 1 to 4096 integers, but got 'tensor<?xi32>'}}
  %y = f8.grouped_linear %x, %w, %ends : (tensor<?x4xf32>, tensor<3x2x4xf32>, tensor<?xi32>) -> tensor<?x2xf32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x2x4xf32>, %ends: tensor<2xi32>) {
  // expected-error @+1 {{expected the weight to be a static [2, out, in] for 2 ends, but got 'tensor<3x2x4xf32>'}}
  %y = f8.grouped_linear %x, %w, %ends : (tensor<?x4xf32>, tensor<3x2x4xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<6x4xf32>, %ends: tensor<3xi32>) {
  // expected-error @+1 {{expected the weight to be a static [3, in, out] for 3 ends, but got 'tensor<6x4xf32>'}}
  %y = f8.grouped_linear %x, %w, %ends {transposed} : (tensor<?x4xf32>, tensor<6x4xf32>, tensor<3xi32>) -> tensor<?x2xf32>
  return
}
// -----
func.func @f(%x: tensor<?x4xf32>, %w: tensor<3x2x4xf32>, %ends: tensor<3xi32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{expected the bias to be 'tensor<3x2xf32>', but got 'tensor<2xf32>'}}
  %y = f8.grouped_linear %x, %w, %ends, %b : (tensor<?x4xf32>, tensor<3x2x4xf32>, tensor<3xi32>, tensor<2xf32>) -> tensor<?x2xf32>
  return
}
// -----
func.func @f(%choices: tensor<?x65xi64>) {
  // expected-error @+1 {{expected a static last dimension of 1 to 64 choices for each token}}
  %ends, %order = f8.route %choices : (tensor<?x65xi64>) -> (tensor<3xi32>, tensor<?x65xi32>)
  return
}
// -----
func.func @f(%choices: tensor<?x2xi64>) {
  // expected-error @+1 {{expected the order to be 'tensor<?x2xi32>', but got 'tensor<?xi32>'}}
  %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<3xi32>, tensor<?xi32>)
  return
}
// -----
func.func @f(%choices: tensor<?x2xi64>) {
  // expected-error @+1 {{1 to 4096 integers, but got 'tensor<4097xi32>'}}
  %ends, %order = f8.route %choices : (tensor<?x2xi64>) -> (tensor<4097xi32>, tensor<?x2xi32>)
  return
}
// -----
// A caller's own order would be unchecked indices.
func.func @f(%x: tensor<?x4xf32>, %order: tensor<?x2xi32>) {
  // expected-error @+1 {{expected its order to be the second result of 'f8.route'}}
  %rows = f8.dispatch %x, %order : (tensor<?x4xf32>, tensor<?x2xi32>) -> tensor<?x2x4xf32>
  return
}
// -----
func.func @f(%x: tensor<7x4xf32>, %choices: tensor<5x2xi32>) {
  %ends, %order = f8.route %choices : (tensor<5x2xi32>) -> (tensor<3xi32>, tensor<5x2xi32>)
  // expected-error @+1 {{to be 'tensor<5x4xf32>', but got 'tensor<7x4xf32>'}}
  %rows = f8.dispatch %x, %order : (tensor<7x4xf32>, tensor<5x2xi32>) -> tensor<5x2x4xf32>
  return
}
// -----
func.func @f(%rows: tensor<10x4xf32>, %choices: tensor<5x2xi32>) {
  %ends, %order = f8.route %choices : (tensor<5x2xi32>) -> (tensor<3xi32>, tensor<5x2xi32>)
  // expected-error @+1 {{to be 'tensor<5x2x4xf32>', but got 'tensor<10x4xf32>'}}
  %y = f8.combine %rows, %order : (tensor<10x4xf32>, tensor<5x2xi32>) -> tensor<5x4xf32>
  return
}
