// A layer takes its own recipe, or else its function's, or else its module's.
// RUN: f8c compile %s --func plain --emit differentiate | FileCheck %s --check-prefix=PLAIN
// RUN: f8c compile %s --func own --emit differentiate | FileCheck %s --check-prefix=OWN
// RUN: f8c compile %s --func own --emit differentiate --recipe mxfp8 | FileCheck %s --check-prefix=GIVEN
// RUN: f8c compile %s --func plain --emit expand | FileCheck %s --check-prefix=FORWARD

!t = tensor<8x8xbf16>
module attributes {f8.recipe = #f8.recipe<rowwise>} {
  // PLAIN: step.linear_grad {{.*}}<rowwise>
  // FORWARD-NOT: step.cast
  // FORWARD: step.block_cast
  // FORWARD: step.gemm
  func.func @plain(%x: !t) -> !t {
    %y = f8.linear %x, %x : (!t, !t) -> !t
    return %y : !t
  }

  // OWN-COUNT-2: step.linear_grad {{.*}}<delayed>
  // OWN-COUNT-2: step.linear_grad {{.*}}<none>
  // GIVEN-COUNT-2: step.linear_grad {{.*}}<mxfp8>
  // GIVEN-COUNT-2: step.linear_grad {{.*}}<none>
  func.func @own(%x: !t) -> !t attributes {f8.recipe = #f8.recipe<none>} {
    %h = f8.linear %x, %x : (!t, !t) -> !t
    %y = f8.linear %h, %x {recipe = #f8.recipe<delayed>} : (!t, !t) -> !t
    return %y : !t
  }
}
