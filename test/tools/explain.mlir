// RUN: f8c explain %s --tokens 64 | FileCheck %s
// RUN: f8c explain %s --tokens 64 --json | %python -m json.tool --compact | FileCheck %s --check-prefix=JSON
// RUN: f8c explain %s --recipe delayed | FileCheck %s --check-prefix=DELAYED
// RUN: f8c explain %s --no-fuse | FileCheck %s --check-prefix=UNFUSED
// RUN: f8c explain %s --tokens 0 | FileCheck %s --check-prefix=EMPTY
// RUN: f8c compile %s -o %t.f8c
// RUN: %exits 1 f8c explain %t.f8c | FileCheck %s --check-prefix=COMPILED
// RUN: %exits 2 f8c explain %s --target tpu

!x = tensor<?x32xbf16>
!both = tensor<?x64xbf16>
!half = tensor<?x16xbf16>
!rest = tensor<?x48xbf16>
func.func @f(%x: !x {f8.frozen}) -> !half {
  %w = f8.param "w" : tensor<64x32xbf16>
  %n = f8.rms_norm %x {eps = 1.0e-5} : (!x) -> !x
  %both = f8.linear %n, %w : (!x, tensor<64x32xbf16>) -> !both
  %a, %b = f8.split %both : (!both) -> (!half, !rest)
  %y = f8.relu %a : !half
  return %y : !half
}

// CHECK: f: one training step on {{.*}}, with 64 tokens
// CHECK: forward bytes FLOPs source ops, by line
// CHECK-NEXT: rms_norm_amax 4.3 KiB {{.*}} rms_norm:16 linear:17
// CHECK-NEXT: ends: later kernels reuse what it found for each row; a scale needs the amax of the whole tensor
// CHECK-NEXT: rms_norm_cast 8.3 KiB
// CHECK-NEXT: ends: a GEMM reads what it writes
// CHECK: gemm_output 12.0 KiB 262.1 k linear:17
// CHECK-NEXT: scales:
// CHECK-NEXT: relu 4.0 KiB 0 relu:19
// CHECK-NEXT: ends: it writes a result
// CHECK: backward
// CHECK: gemm_grad_weight
// CHECK: in all fused unfused ratio
// CHECK-NEXT: kernel launches {{[0-9]+ +[0-9]+}} 0.{{[0-9]+}}
// CHECK: GEMM FLOPs 524.3 k 524.3 k 1.00

// The relu reads only its slice: 64 x 16 bf16 in, and as many out. Backward keeps the GEMM's result,
// and the transposed cast of the norm's with its inverse scale: 8192 + 2048 + 4.
// JSON: {"steps":[{"phase":"forward","kind":"kernel","name":"rms_norm_amax","bytes":4356,
// JSON-SAME: {"phase":"forward","kind":"gemm","name":"gemm_output","bytes":12296,"flops":262144,
// JSON-SAME: "name":"relu","bytes":4096,"flops":0,"ops":[{"name":"f8.relu","line":19}],"ends":["it writes a result"]}
// JSON-SAME: "saved_bytes":10244,"peak_bytes":{{[1-9][0-9]+}},

// DELAYED: rms_norm_recast 0 bytes 0
// DELAYED-NEXT: ends: it exits at once unless a guessed scale was wrong
// DELAYED: update
// DELAYED-NEXT: append_amaxes

// UNFUSED: ends: fusion is off

// EMPTY: relu 0 bytes

// COMPILED: is compiled, and no longer has its ops
