// RUN: f8c-opt %s -split-input-file -verify-diagnostics

func.func @f(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{expected the dimensions of 'tensor<?x?x8xf32>' up to the last dynamic one to stay, but got 'tensor<?x8xf32>'}}
  %y = f8.reshape %x : (tensor<?x?x8xf32>) -> tensor<?x8xf32>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected the result to have as many elements as 'tensor<?x8xf32>', but got 'tensor<?x3x3xf32>'}}
  %y = f8.reshape %x : (tensor<?x8xf32>) -> tensor<?x3x3xf32>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected the result to be 'tensor<?x2x4xf32>', but got 'tensor<?x2x4xbf16>'}}
  %y = f8.reshape %x : (tensor<?x8xf32>) -> tensor<?x2x4xbf16>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected the widths of the pieces to add up to 17, but got 16}}
  %y = f8.concat %x, %x : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x17xf32>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32>, %other: tensor<4x8xf32>) {
  // expected-error @+1 {{expected a piece to be 'tensor<?x8xf32>', but got 'tensor<4x8xf32>'}}
  %y = f8.concat %x, %other : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x16xf32>
  return
}
// -----
func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected a result with a static last dimension, but got 'tensor<?x?xf32>'}}
  %y = f8.concat %x, %x : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x?xf32>
  return
}
