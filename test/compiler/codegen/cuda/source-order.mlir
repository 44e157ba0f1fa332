// REQUIRES: cuda
// RUN: f8c compile %s --emit cuda | FileCheck %s

// A pass that only measures ends where the cast begins. With no column sum and no padding to write,
// a block needs only one tile's rows.
// CHECK-LABEL: void f8c_rms_norm_amax(
// CHECK: worker = thisBlockFromEnd();
// CHECK: Tile<4096, Span::Rows, 256>

// CHECK-LABEL: void f8c_rms_norm_cast(
// CHECK: worker = thisBlock();

// The tile is on its way before the scale is waited for.
// CHECK-LABEL: void f8c_cast{{(_[0-9]+)?}}(
// CHECK: tile.loadPatch(
// CHECK: toFloat(*
// CHECK: scaleFor(

// Two weights of one shape share one copy of the code.
// CHECK-LABEL: void f8c_amax_x2(
// CHECK: findPart<128, 32>(worker, rows0, rows1)
// CHECK: part_amax{{.*}}(part.pick(out0, out1), part.pick(in2, in3), part.pick(rows0, rows1),
// CHECK-NOT: part_amax
!x = tensor<?x4096xbf16>
!w = tensor<4096x4096xbf16>
func.func @f(%x: !x) -> !x {
  %v = f8.param "v" : !w
  %w = f8.param "w" : !w
  %n = f8.rms_norm %x {eps = 1.0e-5} : (!x) -> !x
  %h = f8.linear %n, %v : (!x, !w) -> !x
  %y = f8.linear %h, %w : (!x, !w) -> !x
  return %y : !x
}
