// REQUIRES: cuda
// RUN: f8c compile %s --emit cuda --recipe rowwise | FileCheck %s

// Row amaxes take wide tiles, and a warp publishes them together after its rows.
// CHECK-LABEL: void f8c_silu_amaxes(
// CHECK: Tile<4096, Span::Tile, 32>
// CHECK: (r, threadRows) {
// CHECK: fastExp(
// CHECK: measureRow(
// CHECK: }
// CHECK: publishRowAmaxes(

// A row's scale is computed and stored before the loop over rows.
// CHECK-LABEL: void f8c_silu_block_cast(
// CHECK: [[SCALE:v[0-9]+]] = scaleFor(
// CHECK: ::offer({{.*}}, tile.quadColumn(), [[SCALE]]);
// CHECK: (r, threadRows) {
// CHECK-NEXT: = tile.ofRow(r, [[SCALE]]);
!x = tensor<?x4096xbf16>
!w = tensor<16x4096xbf16>
!y = tensor<?x16xbf16>
func.func @f(%x: !x) -> !y {
  %w = f8.param "w" : !w
  %h = f8.silu %x : !x
  %y = f8.linear %h, %w : (!x, !w) -> !y
  return %y : !y
}
