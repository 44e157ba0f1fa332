// RUN: f8c-opt %s -f8-flatten -f8-differentiate -f8-expand -f8-fuse=padding=16 -f8-plan | FileCheck %s

// CHECK-LABEL: plan.program "f"
// CHECK-NEXT: %[[X:.*]] = plan.buffer argument "x" {shape = array<i64: -1, -2, 5>} : tensor<?x5xbf16, #step.extent<d0 * d1>>
// CHECK-NEXT: %[[W:.*]] = plan.buffer parameter "w"
// CHECK-NEXT: %[[Y:.*]] = plan.buffer result "y"
// CHECK-NEXT: %[[DY:.*]] = plan.buffer result_gradient "y"
// CHECK-NEXT: %[[DW:.*]] = plan.buffer gradient "w"
// CHECK-NEXT: %[[PAST:.*]] = plan.buffer history "w.input" {history = 4 : i64, mostRecent}
// CHECK-NEXT: %[[RECORD:.*]] = plan.buffer record "w.input"
// CHECK-NEXT: %[[USED:.*]] = plan.buffer used_amax "w.input"
// CHECK-NEXT: %[[AMAX:.*]] = plan.buffer temporary {zeroed}
// CHECK-NEXT: %[[Q:.*]] = plan.buffer temporary {padding = 16 : i64} : tensor<?x5xf8E4M3FN
// CHECK-NEXT: %[[QT:.*]] = plan.buffer temporary {padding = 16 : i64} : tensor<5x?xf8E4M3FN
// CHECK-NEXT: plan.launch forward @amax_cast rows <d0 * d1> writes(%[[AMAX]], %[[Q]], %[[QT]]) reads(%[[X]], %[[PAST]]) {ends = {{.*}}, sources = {{\[}}[0], [0, 1], [0, 1]]}
// CHECK: plan.launch forward @recast {{.*}} %[[Q]], %[[RECORD]], %[[USED]], %[[QT]]) reads(%[[X]], %[[PAST]], %[[AMAX]])
// CHECK: plan.gemm forward writes(%[[Y]]) reads(%[[Q]], {{.*}} {fastAccum, name = "gemm_output", origin = #step.origin<argument = 1>}
// CHECK: plan.launch backward @amax{{.*}} reads(%[[DY]])
// CHECK: plan.gemm backward writes(%[[DW]]) reads(%{{[0-9]+}}, %[[QT]],
// CHECK-NOT: func.func
func.func @f(%x: tensor<?x?x5xbf16> {f8.name = "x", f8.frozen})
    -> (tensor<?x?x3xbf16> {f8.name = "y"}) {
  %w = f8.param "w" : tensor<3x5xbf16>
  %y = f8.linear %x, %w
      {recipe = #f8.recipe<tensorwise, input = <scaling = delayed, history = 4, amax = most_recent>>}
      : (tensor<?x?x5xbf16>, tensor<3x5xbf16>) -> tensor<?x?x3xbf16>
  return %y : tensor<?x?x3xbf16>
}
