// The passes before and after a call of cuBLASLt. GemmPasses.cpp launches them.

// One for each row of an operand, or with a stride of 0, one for all.
struct Inverses {
  const float *first;
  Index stride;
};

// Nothing leaves f32's range unless the result does: factors that cancel go together, and those
// whose product is out of range both pull the same way.
F8C_DEVICE float timesBoth(float value, float a, float b) {
  const float both = a * b;
  return both >= 0x1p-126f && both <= 0x1p127f ? value * both : value * a * b;
}

// A block takes a run of one row, with all of its loads in flight together.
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

// Takes a padded f32 product to its result. `type` is an f8c::DType.
extern "C" __global__ void f8c_finish_gemm(void *result, const float *product, const void *bias,
                                           Inverses lhs, Inverses rhs, Index rows, Index columns,
                                           Index stride, int accumulate, int type) {
  if (type == 0)
    finishGemm((F32 *)result, product, (const F32 *)bias, lhs, rhs, rows, columns, stride,
               accumulate);
  else if (type == 1)
    finishGemm((F16 *)result, product, (const F16 *)bias, lhs, rhs, rows, columns, stride,
               accumulate);
  else
    finishGemm((BF16 *)result, product, (const BF16 *)bias, lhs, rhs, rows, columns, stride,
               accumulate);
}

// An operand's row or tensor scales, all powers of two, and where they go as MX scales. Those come
// in tiles of 128 rows by 4 blocks. Each 16 bytes of a tile have the blocks of 4 rows, 32 apart.
struct TiledInverses {
  F8C_DEVICE Index pieces(Index across) const { return (rows + 127) / 128 * across * 32; }

  // cuBLASLt wants zeros wherever a tile passes the operand's edge.
  F8C_DEVICE void write(Index piece, Index across, Index k) const {
    const Index tile = piece / 32, blocksLeft = k / 32 - tile % across * 4;
    const unsigned ones = blocksLeft >= 4 ? 0x01010101u : 0x01010101u >> (32 - 8 * blocksLeft);
    unsigned words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Index row = tile / across * 128 + i * 32 + piece % 32;
      words[i] =
          row < rows ? (__float_as_uint(from.first[row * from.stride]) >> 23 & 255) * ones : 0;
    }
    storeGlobal(to + piece, words);
  }

  uint4 *to;
  Inverses from;
  Index rows;
};

extern "C" __global__ void f8c_tile_scales(TiledInverses lhs, TiledInverses rhs, Index k) {
  const Index across = (k + 127) / 128;
  F8C_EACH_ELEMENT(piece, lhs.pieces(across) + rhs.pieces(across)) {
    if (piece < lhs.pieces(across))
      lhs.write(piece, across, k);
    else
      rhs.write(piece - lhs.pieces(across), across, k);
  }
}

// Block scales, laid out as f8c::ScaleLayout says. A null `first` stands for scales of 1.
struct BlockInverses {
  F8C_DEVICE float at(Index row, Index along, Index k) const {
    if (!first)
      return 1.0f;
    if (!tiled)
      return first[row / rows * rowStride + along / depth * depthStride];
    const unsigned exponent = reinterpret_cast<const unsigned char *>(
        first)[(row / 128 * ((k + 127) / 128) + along / 128) * 512 + row % 32 * 16 +
               row / 32 % 4 * 4 + along / 32 % 4];
    // 0 is the subnormal 2^-127, and 255 is NaN.
    return __uint_as_float(exponent << 23 | (exponent % 255 == 0 ? 0x400000 : 0));
  }

  const float *first;
  Index rows, depth, rowStride, depthStride, tiled;
};

template <typename T>
F8C_DEVICE void widenBlocks(uint4 *to, const uint4 *from, const BlockInverses &inverses, Index rows,
                            Index k) {
  F8C_EACH_ELEMENT(piece, rows * k / 16) {
    const uint4 loaded = from[piece];
    const float inverse = inverses.at(piece * 16 / k, piece * 16 % k, k);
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

extern "C" __global__ void f8c_widen_blocks(uint4 *to, const uint4 *from, BlockInverses inverses,
                                            Index rows, Index k, int type) {
  if (type == 3)
    widenBlocks<E4M3>(to, from, inverses, rows, k);
  else
    widenBlocks<E5M2>(to, from, inverses, rows, k);
}
