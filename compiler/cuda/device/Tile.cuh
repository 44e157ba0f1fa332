// How a block of 256 threads covers a tile of 128 x 128 elements. Eight threads lie across it, and
// each takes 16 columns of 4 consecutive rows. A null pointer switches a write off; it is null for
// the whole block, so barriers may follow the test.
namespace f8c {

constexpr int tileSide = 128, threadsAcross = tileSide / lanes, threadRows = 4;

// One thread's part of a tile.
template <typename T>
struct Patch {
  // The rows move up, since an index that changes in a loop would put them in local memory.
  F8C_DEVICE void append(const Packed<T> &row) {
    F8C_EACH(r, threadRows - 1)
      rows[r] = rows[r + 1];
    rows[threadRows - 1] = row;
  }

  Packed<T> rows[threadRows];
};

// 16 KiB, through which each transpose and column sum passes in turn.
F8C_DEVICE uint4 *exchange() {
  __shared__ uint4 memory[tileSide * tileSide / 16];
  return memory;
}

F8C_DEVICE bool isFirstThread() { return blockIdx.x == 0 && threadIdx.x == 0; }

F8C_DEVICE void writeOnce(F32 *to, float value) {
  if (to && isFirstThread())
    to->bits = __float_as_uint(value);
}

// As signed integers, so that -1 can stand for "nothing yet".
F8C_DEVICE void record(F32 *to, float amax, Index rows) {
  if (to && rows > 0 && isFirstThread() && __float_as_int(amax) > static_cast<int>(to->bits))
    to->bits = __float_as_uint(amax);
}

F8C_DEVICE void publishAmax(F32 *to, unsigned amax) {
  if (!to)
    return;
  amax = blockMax(amax);
  if (threadIdx.x == 0)
    atomicMax(&to->bits, amax);
}

// Loads `Bytes` bytes into as many words as they take.
template <int Bytes>
F8C_DEVICE void loadPiece(unsigned *to, const char *from) {
  if constexpr (Bytes == 16) {
    const uint4 piece = *reinterpret_cast<const uint4 *>(from);
    to[0] = piece.x, to[1] = piece.y, to[2] = piece.z, to[3] = piece.w;
  } else if constexpr (Bytes == 8) {
    const uint2 piece = *reinterpret_cast<const uint2 *>(from);
    to[0] = piece.x, to[1] = piece.y;
  } else if constexpr (Bytes == 4) {
    to[0] = *reinterpret_cast<const unsigned *>(from);
  } else if constexpr (Bytes == 2) {
    to[0] = *reinterpret_cast<const unsigned short *>(from);
  } else {
    to[0] = *reinterpret_cast<const unsigned char *>(from);
  }
}

// Stores `Bytes` bytes from byte `offset` of some words.
template <int Bytes>
F8C_DEVICE void storePiece(const unsigned *words, int offset, char *to) {
  const unsigned *from = words + offset / 4;
  if constexpr (Bytes == 16)
    storeGlobal(to, from);
  else if constexpr (Bytes == 8)
    *reinterpret_cast<uint2 *>(to) = uint2{from[0], from[1]};
  else if constexpr (Bytes == 4)
    *reinterpret_cast<unsigned *>(to) = from[0];
  else if constexpr (Bytes == 2)
    *reinterpret_cast<unsigned short *>(to) = from[0] >> offset % 4 * 8;
  else
    *reinterpret_cast<unsigned char *>(to) = from[0] >> offset % 4 * 8;
}

template <typename T, int Columns, int Padding>
struct Layout {
  static constexpr Index stride = (Columns + Padding - 1) / Padding * Padding;
  static constexpr Index rowBytes = stride * sizeof(T);
  // The widest access that every row is aligned to.
  static constexpr int piece = rowBytes % 16 == 0 ? 16 : rowBytes & -rowBytes;
  static constexpr int pieces = lanes * sizeof(T) / piece, perPiece = piece / sizeof(T);
};

// The tiles of one block, in turn. With `AllRows` a block takes whole strips, from top to bottom.
template <int Columns, bool AllRows = false>
class Tile {
public:
  F8C_DEVICE explicit Tile(Index rows) : rows(rows) { moveTo(blockIdx.x); }

  F8C_DEVICE bool isValid() const { return AllRows ? index < strips : top < rows; }
  F8C_DEVICE void next() { moveTo(index + gridDim.x); }
  F8C_DEVICE bool moveDown() { return (top += tileSide) < rows; }

  // Zeros outside the matrix.
  template <int Padding = 1, typename T>
  F8C_DEVICE Packed<T> load(const T *from, int r) const {
    using L = Layout<T, Columns, Padding>;
    const char *first = reinterpret_cast<const char *>(from + row(r) * L::stride + column());
    // Pieces smaller than a word join only after all have loaded, so that none waits for another.
    constexpr int pieceWords = (L::piece + 3) / 4;
    unsigned loaded[L::pieces * pieceWords] = {};
    F8C_EACH(i, L::pieces) {
      if (row(r) < rows && fits(i * L::perPiece, L::stride))
        loadPiece<L::piece>(loaded + i * pieceWords, first + i * L::piece);
    }
    Packed<T> packed = {};
    F8C_EACH(i, L::pieces * pieceWords) {
      const int offset = i * L::piece / pieceWords;
      packed.words[offset / 4] |= loaded[i] << offset % 4 * 8;
    }
    return packed;
  }

  // All rows at once, so that their loads are in flight together.
  template <int Padding = 1, typename T>
  F8C_DEVICE Patch<T> loadPatch(const T *from) const {
    Patch<T> patch;
    F8C_EACH(r, threadRows)
      patch.rows[r] = load<Padding>(from, r);
    return patch;
  }

  template <int Padding = 1, typename T>
  F8C_DEVICE void store(T *to, int r, Packed<T> packed) const {
    using L = Layout<T, Columns, Padding>;
    if constexpr (Padding > 1)
      packed = clip(packed, r);
    char *first = reinterpret_cast<char *>(to) + (row(r) * L::stride + column()) * sizeof(T);
    F8C_EACH(i, L::pieces)
      if (to && row(r) < padded<Padding>(rows) && fits(i * L::perPiece, L::stride))
        storePiece<L::piece>(packed.words, i * L::piece, first + i * L::piece);
  }

  template <typename T>
  F8C_DEVICE void storeGradient(T *to, int r, Packed<T> packed, bool accumulate) const {
    store(to, r, to && accumulate ? narrow<T>(widen(load(to, r)) + widen(packed)) : packed);
  }

  // Each thread turns its 4 x 4 squares of bytes in registers, and the words then change hands in
  // shared memory. The XOR spreads both the writes and the reads over all banks.
  template <int Padding, typename T>
  F8C_DEVICE void storeTransposed(T *to, Patch<T> patch) const {
    static_assert(sizeof(T) == 1 && Padding % 16 == 0, "only padded float8 is transposed");
    if (!to)
      return;
    F8C_EACH(r, threadRows)
      patch.rows[r] = clip(patch.rows[r], r);
    unsigned *words = reinterpret_cast<unsigned *>(exchange());
    __syncthreads();
    F8C_EACH(square, lanes / 4) {
      const unsigned a = patch.rows[0].words[square], b = patch.rows[1].words[square];
      const unsigned c = patch.rows[2].words[square], d = patch.rows[3].words[square];
      F8C_EACH(i, 4) {
        const unsigned half = i < 2 ? 0x5140 : 0x7362;
        words[(across() * lanes + square * 4 + i) * 32 + (down() ^ across() * 4)] = __byte_perm(
            __byte_perm(a, b, half), __byte_perm(c, d, half), i % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
    __syncthreads();
    const Index stride = padded<Padding>(rows), along = top + across() * 16;
    F8C_EACH(pass, threadRows) {
      const int line = pass * 32 + down();
      if (left + line < padded<Padding>(Columns) && along < stride)
        *reinterpret_cast<uint4 *>(to + (left + line) * stride + along) =
            exchange()[line * 8 + (across() ^ line / lanes)];
    }
  }

  template <typename T>
  F8C_DEVICE void measure(unsigned &amax, int r, const Packed<T> &packed) const {
    const unsigned largest = largestMagnitude(trim(packed));
    amax = larger(amax, isInside(r) ? largest : 0);
  }

  F8C_DEVICE void add(Wide &sums, int r, const Wide &wide) const {
    F8C_EACH(i, lanes)
      sums.at[i] += row(r) < rows ? wide.at[i] : 0.0f;
  }

  // Adds the threads' sums from top to bottom, into this band's row of `to`.
  template <typename T>
  F8C_DEVICE void storeSums(T *to, const Wide &sums, bool accumulate = false) const {
    if (!to)
      return;
    const Packed<F32> packed = narrow<F32>(sums);
    __syncthreads();
    F8C_EACH(quad, 4) {
      const unsigned *words = packed.words + quad * 4;
      exchange()[down() * 32 + quad * 8 + across()] = uint4{words[0], words[1], words[2], words[3]};
    }
    __syncthreads();
    const int word = threadIdx.x, at = left + word % 32 / 4 * lanes + word / 32 * 4 + word % 4;
    if (word >= tileSide || at >= Columns)
      return;
    float total = 0.0f;
    F8C_EACH(i, tileSide / threadRows)
      total += __uint_as_float(reinterpret_cast<unsigned *>(exchange())[i * tileSide + word]);
    T rounded;
    storeRounded(rounded, total, false);
    storeRounded(to[(AllRows ? 0 : top / tileSide) * Columns + at], toFloat(rounded), accumulate);
  }

private:
  static constexpr unsigned strips = (Columns + tileSide - 1) / tileSide;

  template <int Padding>
  static F8C_DEVICE Index padded(Index size) {
    return (size + Padding - 1) / Padding * Padding;
  }
  static F8C_DEVICE int across() { return threadIdx.x % threadsAcross; }
  static F8C_DEVICE int down() { return threadIdx.x / threadsAcross; }

  F8C_DEVICE void moveTo(unsigned long long to) {
    index = to;
    top = index / strips * tileSide;
    left = index % strips * tileSide;
  }
  F8C_DEVICE Index row(int r) const { return top + down() * threadRows + r; }
  F8C_DEVICE int column() const { return left + across() * lanes; }
  F8C_DEVICE bool fits(int lane, Index width) const {
    return Columns % tileSide == 0 || column() + lane < width;
  }
  F8C_DEVICE bool isInside(int r) const { return row(r) < rows && fits(0, Columns); }

  // Zeroes the lanes that a ragged right edge cuts off.
  template <typename T>
  F8C_DEVICE Packed<T> trim(Packed<T> packed) const {
    constexpr int keptBits = Columns % lanes * 8 * sizeof(T);
    F8C_EACH(i, packed.wordCount)
      if (keptBits > 0 && keptBits < 32 * (i + 1) && !fits(lanes - 1, Columns))
        packed.words[i] &= keptBits > 32 * i ? (1u << keptBits % 32) - 1 : 0;
    return packed;
  }

  // Zeroes every lane outside the matrix.
  template <typename T>
  F8C_DEVICE Packed<T> clip(Packed<T> packed, int r) const {
    F8C_EACH(i, packed.wordCount)
      packed.words[i] = isInside(r) ? packed.words[i] : 0;
    return trim(packed);
  }

  const Index rows;
  unsigned long long index;
  Index top;
  int left;
};

} // namespace f8c
