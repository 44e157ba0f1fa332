// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %tensors write weights w=F64:1,2:448,224 ids=I32:1:7
// RUN: %tensors write first x=F16:1,2:7,3.5 y.grad=BF16:1,1:1
// RUN: %tensors write second x=F32:1,2:14,3.5 y.grad=BF16:1,1:1
// RUN: %tensors write data x=BF16:1,2:14,3.5

// Files merge, other float types convert, and tensors that are not needed are ignored.
// RUN: f8c run %s --inputs weights --inputs first --output out --save_state state
// RUN: %tensors print out | FileCheck %s --check-prefix=FIRST --match-full-lines
// FIRST: w.grad F32 [1, 2] 7 3.5
// FIRST-NEXT: x.grad F32 [1, 2] 448 224
// FIRST-NEXT: y F32 [1, 1] 3920

// A new process goes on from the state, and so clips 14 to 7, from a .f8c file too.
// RUN: f8c compile %s --no_fuse
// RUN: f8c run run.f8c --inputs weights --inputs=second --output out --load-state state --save-state state
// RUN: %tensors print out | FileCheck %s --check-prefix=FIRST --match-full-lines
// RUN: %tensors print state | FileCheck %s --check-prefix=STATE --match-full-lines
// STATE: net/w.input F32 [3] 14 7 0

// With no result gradient it is inference, which writes no gradient and changes no state.
// RUN: f8c run %s --inputs weights --inputs data --output out --load-state state --save-state same
// RUN: %tensors print out | FileCheck %s --check-prefix=INFER --implicit-check-not=grad
// RUN: cmp state same
// INFER: y F32 [1, 1] 7056

// RUN: f8c run %s --tokens 5 | FileCheck %s --check-prefix=SUMMARY
// SUMMARY: net: one training step on {{.*}}, with random inputs
// SUMMARY: y f32 [5, 1]
// SUMMARY-NEXT: x.grad f32 [5, 2]

// RUN: %exits 1 f8c run %s --inputs first --output out | FileCheck %s --check-prefix=MISSING
// MISSING: the model needs a tensor 'w', which the inputs do not hold
// RUN: %exits 1 f8c run %s --inputs weights --inputs first --inputs data | FileCheck %s --check-prefix=TWICE
// TWICE: 'first' and 'data' hold different tensors called 'x'
// RUN: %tensors write bad x=F32:2,3:1
// RUN: %exits 1 f8c run %s --inputs weights --inputs bad --output out | FileCheck %s --check-prefix=SHAPE
// SHAPE: expected argument 'x' to have shape [?, 2], but got [2, 3]
// RUN: %tensors write bad x=I32:1,2:1
// RUN: %exits 1 f8c run %s --inputs weights --inputs bad | FileCheck %s --check-prefix=TYPE
// TYPE: cannot read 'x' from 'bad': expected a float type, but got I32
// RUN: %exits 1 f8c run %s --inputs %s | FileCheck %s --check-prefix=FORMAT
// FORMAT: run.mlir' is not a valid safetensors file
// RUN: %exits 1 f8c run %s --load-state weights | FileCheck %s --check-prefix=OTHER
// OTHER: cannot load scaling state from 'weights': it has no history 'net/w.input'
// RUN: cp weights bad.f8c
// RUN: %exits 1 f8c run bad.f8c | FileCheck %s --check-prefix=ARTIFACT
// ARTIFACT: cannot load 'bad.f8c': it is not an f8c artifact

// None of those touched the earlier output.
// RUN: %tensors print out | FileCheck %s --check-prefix=INFER

func.func @net(%x: tensor<?x2xf32> {f8.name = "x"}) -> (tensor<?x1xf32> {f8.name = "y"}) {
  %w = f8.param "w" : tensor<1x2xf32>
  %y = f8.linear %x, %w {recipe = #f8.recipe<tensorwise, input = <scaling = delayed, history = 3, recast = false>>}
      : (tensor<?x2xf32>, tensor<1x2xf32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}
