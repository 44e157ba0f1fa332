// REQUIRES: cuda
// DEFINE: %{check} = FileCheck %s --implicit-check-not=.local --implicit-check-not=atom. \
// DEFINE:   --implicit-check-not=red.global --implicit-check-not='{{[1-9][0-9]*}} bytes spill'
// RUN: f8c compile %s --emit ptx --target sm_90 --recipe blockwise | %{check}
// RUN: f8c compile %s --emit ptx --target sm_100 --recipe mxfp8 | %{check}

// A thread loads its part of the tile once, in 16-byte pieces, and stores both layouts so too.
// CHECK-LABEL: .entry f8c_relu_block_cast(
// CHECK-COUNT-8: ld.global.nc.v4.{{[ub]}}32
// CHECK-NOT: ld.global
// CHECK: shfl.sync.bfly
// CHECK-COUNT-8: st.global.v4.{{[ub]}}32
// CHECK-NOT: ld.global
// CHECK: ret;
!x = tensor<?x256xbf16>
func.func @f(%x: !x {f8.frozen}, %w: tensor<256x256xbf16>) -> !x {
  %a = f8.relu %x : !x
  %y = f8.linear %a, %w : (!x, tensor<256x256xbf16>) -> !x
  return %y : !x
}
