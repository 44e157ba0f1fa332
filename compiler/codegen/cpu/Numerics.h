#pragma once

/// Rounding, scaling and casting as integer and f32 vector ops, which AVX2 and AVX-512 both have.

#include "compiler/codegen/cpu/Emitter.h"
#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler::cpu {

/// One vector of elements in two representations. An unused one is dead code, so a chain of bf16
/// ops never packs its values, and a bf16 amax never unpacks them.
struct Lanes {
  /// Integers with the bits that memory holds.
  mlir::Value stored;
  /// The values in f32. The lanes are in a fixed permuted order that is cheap to unpack on this
  /// CPU.
  mlir::Value wide;
};

/// Returns both representations, given the stored bits of elements of `type`.
Lanes decode(Emitter &emit, const Int &stored, mlir::Type type);

/// Rounds f32 to nearest even in `type`: bf16, f16 or f32. `isExact` promises that no value
/// changes.
Lanes round(Emitter &emit, mlir::Value wide, mlir::Type type, bool isExact = false);

/// Canonicalizes every NaN to the bits that GPUs produce. LLVM is free to change a NaN's sign, so
/// fused and unfused kernels would otherwise not be bit-identical.
Int unifyNans(Emitter &emit, const Int &stored, mlir::Type type);

/// Returns the stored bits of a `kernel.cast`, given a scale for each lane.
Int castToFloat8(Emitter &emit, mlir::Value wide, mlir::Value scales, mlir::FloatType type);

/// A `castToFloat8` in about half the instructions. The values must be bf16, and their scales must
/// be powers of two that come from their own amaxes.
Int castShortToFloat8(Emitter &emit, mlir::Value wide, mlir::Value scales, mlir::FloatType type);

/// Returns the scale that an op's attributes give for an amax, which is a scalar or a vector.
mlir::Value computeScale(Emitter &emit, kernel::ScaleOp op, mlir::Value amax);
mlir::Value computeScale(Emitter &emit, kernel::BlockCastOp op, mlir::Value amax);
mlir::Value invertScale(Emitter &emit, kernel::BlockCastOp op, mlir::Value scale);

} // namespace f8c::compiler::cpu
