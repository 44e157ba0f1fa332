// REQUIRES: cuda
// DEFINE: %{clean} = --implicit-check-not=.local --implicit-check-not='{{[1-9][0-9]*}} bytes spill'
// RUN: f8c compile %s --emit ptx --target sm_90 | FileCheck %s %{clean}
// RUN: f8c compile %s --emit ptx --target sm_120 | FileCheck %s %{clean}
// RUN: f8c compile %s --emit ptx --target sm_89 | FileCheck %s --check-prefix=ADA %{clean}

// The kernel itself names its cluster's size, so a plain launch will do. A block writes to the
// others only once they have started, and a barrier with a fence comes before any can exit.
// CHECK-LABEL: .entry f8c_rms_norm_grad_column_sum(
// CHECK: .reqnctapercluster 8, 1, 1
// CHECK: barrier.cluster.arrive.relaxed;
// CHECK-NEXT: barrier.cluster.wait;
// CHECK-COUNT-7: st.shared::cluster.f32
// CHECK: barrier.cluster.arrive;
// CHECK-NEXT: barrier.cluster.wait;
// CHECK-NOT: shared::cluster

// ADA-NOT: cluster
// ADA: .entry f8c_rms_norm_grad_column_sum(
// ADA-NOT: cluster
!x = tensor<?x4096xbf16>
func.func @norm(%x: !x) -> !x {
  %gain = f8.param "gain" : tensor<4096xbf16>
  %y = f8.rms_norm %x, %gain {eps = 1.0e-5} : (!x, tensor<4096xbf16>) -> !x
  return %y : !x
}
