/// Kernels for the parts of a GEMM's route that run before and after cuBLASLt.
#pragma once

#include "runtime/hal/cuda/Common.cuh"

/// Returns `value * a * b`, with no intermediate overflow or underflow unless the result has one
/// too. If `a * b` is in range it is applied as one factor. Otherwise both factors scale in the
/// same direction, and are applied in turn.
F8C_DEVICE float timesBoth(float value, float a, float b) {
  const float both = a * b;
  return both >= 0x1p-126f && both <= 0x1p127f ? value * both : value * a * b;
}

/// Each block takes a run of columns in one row, and issues all of its loads before it uses one.
template <typename T>
F8C_DEVICE void finishGemm(T *result, const float *product, const T *bias, Inverses lhs,
                           Inverses rhs, Index rows, Index columns, Index stride, int accumulate) {
  constexpr int each = 4, run = each * blockThreads;
  const Index runs = (columns + run - 1) / run;
  for (Index index = blockIdx.x; index < rows * runs; index += gridDim.x) {
    const Index row = index / runs, first = index % runs * run + threadIdx.x;
    float values[each];
#pragma unroll
    for (int i = 0; i < each; ++i)
      values[i] = first + i * blockThreads < columns
                      ? product[row * stride + first + i * blockThreads]
                      : 0.0f;
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const Index column = first + i * blockThreads;
      if (column >= columns)
        break;
      if (lhs.first)
        values[i] =
            timesBoth(values[i], lhs.first[row * lhs.stride], rhs.first[column * rhs.stride]);
      storeRounded(result[row * columns + column],
                   bias ? values[i] + toFloat(bias[column]) : values[i], accumulate);
    }
  }
}

/// The epilogue of a GEMM: scales a padded f32 product, adds the bias, and rounds it into the
/// result.
extern "C" __global__ void f8c_finish_gemm(void *result, const float *product, const void *bias,
                                           Inverses lhs, Inverses rhs, Index rows, Index columns,
                                           Index stride, int accumulate, DType type) {
  F8C_WITH_WIDE_TYPE(type,
                     finishGemm(static_cast<T *>(result), product, static_cast<const T *>(bias),
                                lhs, rhs, rows, columns, stride, accumulate));
}

/// Writes one 16-byte line of `MxTiles`. Each row's scale is repeated for the blocks inside k.
F8C_DEVICE void writeLine(const TiledInverses &scales, Index line, Index k) {
  const MxTiles::Element first = MxTiles::firstIn(line, k);
  const Index blocksLeft = (k - first.along) / 32;
  const unsigned ones = blocksLeft >= 4 ? 0x01010101u : 0x01010101u >> (32 - 8 * blocksLeft);
  const Inverses &from = scales.from;
  unsigned words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Index row = first.row + i * 32;
    words[i] = row < scales.rows
                   ? MxTiles::encode(__float_as_uint(from.first[row * from.stride])) * ones
                   : 0;
  }
  storeGlobal(static_cast<uint4 *>(scales.to) + line, words);
}

/// Expands the row or tensor scales of both operands into MX scales.
extern "C" __global__ void f8c_tile_scales(TiledInverses lhs, TiledInverses rhs, Index k) {
  const Index lhsLines = MxTiles::bytesFor(lhs.rows, k) / 16;
  F8C_EACH_ELEMENT(line, lhsLines + MxTiles::bytesFor(rhs.rows, k) / 16) {
    if (line < lhsLines)
      writeLine(lhs, line, k);
    else
      writeLine(rhs, line - lhsLines, k);
  }
}

F8C_DEVICE float inverseAt(const BlockInverses &inverses, Index row, Index along) {
  if (!inverses.first)
    return 1.0f;
  const Index index = inverses.indexer.indexOf(row, along);
  if (!inverses.indexer.tiled)
    return inverses.first[index];
  const unsigned exponent = reinterpret_cast<const unsigned char *>(inverses.first)[index];
  // An exponent of 0 stands for the subnormal 2^-127, and 255 for NaN.
  return __uint_as_float(exponent << 23 | (exponent % 255 == 0 ? 0x400000 : 0));
}

template <typename T>
F8C_DEVICE void widenBlocks(uint4 *to, const uint4 *from, const BlockInverses &inverses, Index rows,
                            Index k) {
  F8C_EACH_ELEMENT(piece, rows * k / 16) {
    const uint4 loaded = from[piece];
    const float inverse = inverseAt(inverses, piece * 16 / k, piece * 16 % k);
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    unsigned pairs[8];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      pairs[i] = BF16::pack(T::unpack(words[i / 2], i % 2 * 2) * inverse,
                            T::unpack(words[i / 2], i % 2 * 2 + 1) * inverse);
    storeGlobal(to + 2 * piece, pairs);
    storeGlobal(to + 2 * piece + 1, pairs + 4);
  }
}

/// Multiplies a float8 operand by its inverse block scales, and rounds it to bf16.
extern "C" __global__ void f8c_widen_blocks(uint4 *to, const uint4 *from, BlockInverses inverses,
                                            Index rows, Index k, DType type) {
  if (type == DType::F8E4M3FN)
    widenBlocks<E4M3>(to, from, inverses, rows, k);
  else
    widenBlocks<E5M2>(to, from, inverses, rows, k);
}
