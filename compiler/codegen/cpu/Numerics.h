#pragma once

/// Rounding, scaling and casting as integer and f32 vector ops, which AVX2 and AVX-512 both have.

#include "compiler/codegen/cpu/Emitter.h"
#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler::cpu {

/// One vector of elements in two forms. Whichever goes unused is dead code, so a chain of bf16 ops
/// never packs its values, and a bf16 amax never unpacks them.
struct Lanes {
  /// Integers with the bits that memory holds.
  mlir::Value stored;
  /// The same values in f32, in an order that suits the CPU and is the same for all vectors.
  mlir::Value wide;
};

/// From the stored bits of elements of `type`.
Lanes decode(Emitter &emit, const Int &stored, mlir::Type type);

/// Rounds f32 to nearest even in `type`: bf16, f16 or f32. `isExact` promises that no value
/// changes.
Lanes round(Emitter &emit, mlir::Value wide, mlir::Type type, bool isExact = false);

/// Gives every NaN the bits that GPUs give it. LLVM is free to change the sign of one, so fusion
/// would otherwise show in the bytes.
Int unifyNans(Emitter &emit, const Int &stored, mlir::Type type);

/// The stored bits of `kernel.cast`, with a scale for each lane.
Int castToFloat8(Emitter &emit, mlir::Value wide, mlir::Value scales, mlir::FloatType type);

/// The same in about half the instructions, for bf16 values whose scales are powers of two and come
/// from their own amaxes.
Int castShortToFloat8(Emitter &emit, mlir::Value wide, mlir::Value scales, mlir::FloatType type);

/// The scale that an op's attributes give for an amax, or for each in a vector.
mlir::Value computeScale(Emitter &emit, kernel::ScaleOp op, mlir::Value amax);
mlir::Value computeScale(Emitter &emit, kernel::BlockCastOp op, mlir::Value amax);
mlir::Value invertScale(Emitter &emit, kernel::BlockCastOp op, mlir::Value scale);

} // namespace f8c::compiler::cpu
