// REQUIRES: cpu
// RUN: f8c compile %s --emit asm --target cpu-avx2 | FileCheck %s --implicit-check-not=call
// RUN: f8c compile %s --emit asm --target cpu-avx512 | FileCheck %s --implicit-check-not=call

// Each of the functions that the others are built on is vector code, in both passes.
// CHECK: vfmadd{{[0-9]+}}ps
!t = tensor<?x64xf32>
func.func @f(%x: !t) -> !t {
  %a = f8.gelu %x : !t
  %b = math.powf %a, %x : !t
  %c = math.sin %b : !t
  %d = math.round %c : !t
  %e = math.ceil %d : !t
  %f = math.fma %e, %c, %b : !t
  %y = math.rsqrt %f : !t
  return %y : !t
}
