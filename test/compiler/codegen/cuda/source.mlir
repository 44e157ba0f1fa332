// REQUIRES: cuda
// RUN: f8c compile %s --emit cuda | FileCheck %s --implicit-check-not=evil \
// RUN:   --implicit-check-not='#include "'
// RUN: f8c compile %s --emit ptx | FileCheck %s --check-prefix=PTX --implicit-check-not=fma.rn.f32

// The source needs none of f8c's headers, and no name from the model reaches it.
// CHECK-LABEL: #ifndef F8C_MIN_BLOCKS_f8c_mulf_addf
// CHECK-NEXT:  #define F8C_MIN_BLOCKS_f8c_mulf_addf 1
// CHECK-NEXT:  #endif
// CHECK-NEXT:  extern "C" __global__ __launch_bounds__(blockThreads, F8C_MIN_BLOCKS_f8c_mulf_addf) void f8c_mulf_addf(
// CHECK-NEXT:    F32 *__restrict__ out0,
// CHECK-NEXT:    const F32 *__restrict__ in1,
// CHECK-NEXT:    Index rows, unsigned long long accumulate) {
// CHECK-NEXT:  const Worker worker = thisBlock();
// CHECK-NEXT:  Tile<7, Span::Tile, 8> tile(rows, worker);
// CHECK-NEXT:  const auto patch0 = tile.loadPatch(in1);
// CHECK-NEXT:  F8C_EACH(r, threadRows) {
// CHECK-NEXT:    const auto v0 = widen(patch0.rows[r]);
// CHECK-NEXT:    const auto v1 = v0 * v0;
// CHECK-NEXT:    const auto v2 = v1 + splat(-0.5f);
// CHECK-NEXT:    tile.store(out0, r, narrow<F32>(v2));

// Rows of 28 bytes allow no wider access, and a product rounds before it is added to.
// PTX-LABEL: .entry f8c_mulf_addf(
// PTX-NOT: ld.global.nc.v
// PTX: mul.rn.f32
// PTX: add.rn.f32
!t = tensor<3x7xf32>
func.func @"evil*/"(%x: !t {f8.name = "evil\22;\0A", f8.frozen}) -> !t {
  %half = arith.constant dense<-0.5> : !t
  %square = arith.mulf %x, %x : !t
  %y = arith.addf %square, %half : !t
  return %y : !t
}
