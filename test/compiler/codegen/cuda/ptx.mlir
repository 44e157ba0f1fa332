// REQUIRES: cuda
// DEFINE: %{check} = FileCheck %s --implicit-check-not=.local --implicit-check-not=atom. \
// DEFINE:   --implicit-check-not=red.global --implicit-check-not=xorsign \
// DEFINE:   --implicit-check-not='{{[1-9][0-9]*}} bytes spill'
// RUN: f8c compile %s --emit ptx --target sm_89 | %{check}
// RUN: f8c compile %s --emit ptx --target sm_90 | %{check}
// RUN: f8c compile %s --emit ptx --target sm_100 | %{check}
// RUN: f8c compile %s --emit ptx --target sm_120 | %{check}

// A thread issues all of its 16-byte loads before it uses one, and a block ends with one
// atomic.
// CHECK-LABEL: .entry f8c_relu_amax_cast(
// CHECK-COUNT-8: ld.global.nc.v4.{{[ub]}}32
// CHECK: cvt.rn.bf16x2.f32
// CHECK: max.NaN.bf16x2
// CHECK-COUNT-8: cvt.rn.satfinite.e4m3x2.f32
// CHECK-COUNT-4: st.global.v4.{{[ub]}}32
// CHECK: prmt.b32
// CHECK: bar.sync
// CHECK-COUNT-4: st.global.v4.{{[ub]}}32
// CHECK: redux.sync.max.u32
// CHECK: {{atom|red}}.global.max.u32

// CHECK-LABEL: .entry f8c_relu_recast(
// CHECK: div.rn.f32

// The weight's scale is static, so its kernel measures nothing.
// CHECK-LABEL: .entry f8c_cast(
// CHECK-COUNT-16: ld.global.nc.v4.{{[ubf]}}32

// CHECK-LABEL: .entry f8c_amax_column_sum(
// CHECK-COUNT-8: ld.global.nc.v4.{{[ub]}}32
// CHECK: {{atom|red}}.global.max.u32

// CHECK-LABEL: .entry f8c_cast_1(
// CHECK: cvt.rn.satfinite.e5m2x2.f32

// CHECK-LABEL: .entry f8c_relu_grad(
// CHECK: 0 bytes stack frame, 0 bytes spill stores
!x = tensor<?x256xbf16>
func.func @f(%x: !x, %w: tensor<256x256xf32>, %b: tensor<256xbf16>) -> !x {
  %a = f8.relu %x : !x
  %y = f8.linear %a, %w, %b
      {recipe = #f8.recipe<tensorwise, input = <scaling = delayed>, weight = <scaling = static>>}
      : (!x, tensor<256x256xf32>, tensor<256xbf16>) -> !x
  return %y : !x
}
