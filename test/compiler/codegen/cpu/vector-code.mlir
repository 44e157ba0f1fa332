// REQUIRES: cpu
// RUN: f8c compile %s --emit plan --target cpu | f8c-opt -f8-lower-to-vector=lanes=64 | f8c-opt | FileCheck %s
// RUN: f8c compile %s --emit llvm --target cpu-avx2 | FileCheck %s --check-prefix=LLVM
// RUN: f8c compile %s --emit asm --target cpu-avx2 > %t.avx2
// RUN: f8c compile %s --emit asm --target cpu-avx512 > %t.avx512
// RUN: FileCheck %s --check-prefix=AVX2 --implicit-check-not=zmm --implicit-check-not=vfmadd < %t.avx2
// RUN: FileCheck %s --check-prefix=AVX512 --implicit-check-not=vfmadd < %t.avx512

// CHECK-LABEL: func.func @f8c_amax(
// CHECK: scf.for
// CHECK: arith.maxsi {{.*}} : vector<64xi16>
// CHECK: vector.reduction <maxsi>
// CHECK: llvm.atomicrmw max
// CHECK-LABEL: func.func @f8c_cast(
// CHECK: arith.mulf {{.*}} : vector<64xf32>
// CHECK: llvm.store {{.*}}nontemporal} : vector<64xi8>

// LLVM-LABEL: define void @f8c_cast(
// LLVM: fmul <32 x float>

// The amax works on packed bf16. The cast unpacks and packs with one crossing of the halves, and
// turns bytes by interleaving.
// AVX2-LABEL: f8c_amax:
// AVX2: vpmaxsw {{.*}}%ymm
// AVX2-LABEL: f8c_cast:
// AVX2-DAG: prefetcht0
// AVX2-DAG: vpunpckhwd {{.*}}%ymm
// AVX2-DAG: vmulps {{.*}}%ymm
// AVX2-DAG: vpackuswb {{.*}}%ymm
// AVX2-DAG: vpunpcklbw {{.*}}%ymm
// AVX2-DAG: vmovnt{{.*}} %ymm

// AVX512-LABEL: f8c_amax:
// AVX512: vpmaxsw {{.*}}%zmm
// AVX512-LABEL: f8c_cast:
// AVX512-DAG: vmulps {{.*}}%zmm
// AVX512-DAG: vpunpcklbw {{.*}}%zmm
// AVX512-DAG: vmovnt{{.*}} %zmm
func.func @f(%x: tensor<?x256xbf16>, %w: tensor<256x256xbf16>) -> tensor<?x256xbf16> {
  %y = f8.linear %x, %w : (tensor<?x256xbf16>, tensor<256x256xbf16>) -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}
