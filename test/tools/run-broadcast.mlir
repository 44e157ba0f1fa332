// RUN: f8c run %s --tokens 5 | FileCheck %s

// The batch is the last dynamic dimension of %scale, but it is not the tokens.
// CHECK: result0 f32 [1, 5, 4]
// CHECK: arg0.grad f32 [1, 1, 4]
!t = tensor<?x?x4xf32>
func.func @f(%scale: tensor<?x1x4xf32>, %x: !t) -> !t {
  %y = f8.broadcast %scale, %x : (tensor<?x1x4xf32>, !t) -> !t
  return %y : !t
}
