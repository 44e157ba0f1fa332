// How a block of 256 threads covers a tile of 16,384 elements. Each thread takes 16 columns of 4
// consecutive rows. With 8 threads across, a tile is 128 x 128; with 256, it is 4 x 4096.
namespace f8c {

constexpr int threadRows = 4, bandRows = 32;

template <int Padding>
F8C_DEVICE Index padded(Index size) {
  return (size + Padding - 1) / Padding * Padding;
}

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
  __shared__ uint4 memory[blockThreads * threadRows];
  return memory;
}

constexpr int chunkColumns = 32 * lanes, chunkPeriod = 8;

// The totals of a tile's rows, in shared memory. Each warp adds its 512 columns pairwise, chunks
// that are 8 apart are added in order, and then so are those 8 totals, whatever the tile's shape.
template <typename Total>
struct RowTotals {
  float totals[bandRows * chunkPeriod];
};

// What a block covers before it moves on: one tile, a strip of all rows, or a band of all columns.
// A tile that is higher than a band takes several.
enum class Span { Tile, Strip, Band };

template <int Columns, Span Covers = Span::Tile, int Across = 8>
class Tile {
public:
  F8C_DEVICE Tile(Index rows, Worker worker) : rows(rows), workers(worker.count) {
    moveTo(worker.index);
  }

  F8C_DEVICE bool isValid() const { return Covers == Span::Strip ? index < strips : top < rows; }
  F8C_DEVICE void next() { moveTo(index + workers); }

  // These move within the span, and are false at its edge. A band takes in the rows of padding.
  F8C_DEVICE bool moveDown() {
    top += height;
    return Covers == Span::Strip ? top < rows : height < bandRows && top % bandRows != 0;
  }
  F8C_DEVICE bool moveRight() {
    return strips > 1 && left + width < Columns && (left += width, true);
  }
  F8C_DEVICE bool moveLeft() { return strips > 1 && left > 0 && (left -= width, true); }

  // Zeros outside the matrix.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE Packed<T> load(const T *from, int r, Rows source = {}) const {
    using L = Layout<T, Columns, Padding, Offset, Width>;
    const char *first = reinterpret_cast<const char *>(from) + L::byteAt(source(row(r)), column());
    // Pieces smaller than a word join only after all have loaded, so that none waits for another.
    constexpr int pieceWords = (L::piece + 3) / 4;
    unsigned loaded[L::pieces * pieceWords] = {};
    F8C_EACH(i, L::pieces) {
      if (row(r) < rows && fits(i * L::perPiece, L::reach))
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
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE Patch<T> loadPatch(const T *from) const {
    Patch<T> patch;
    F8C_EACH(r, threadRows)
      patch.rows[r] = load<Padding, Offset, Width>(from, r);
    return patch;
  }

  // The same for rows that will be loaded in turn, at no cost in registers.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void prefetch(const T *from) const {
    using L = Layout<T, Columns, Padding, Offset, Width>;
    F8C_EACH(r, threadRows)
      if (r > 0 && isInside(r))
        prefetchGlobal(reinterpret_cast<const char *>(from) + L::byteAt(row(r), column()));
  }

  // The one value that a row has for all columns.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE float loadOne(const T *from, int r, Rows source = {}) const {
    using L = Layout<T, 1, Padding, Offset, Width>;
    return row(r) < rows ? toFloat(from[source(row(r)) * L::stride + Offset]) : 0.0f;
  }

  template <int Parts, typename T>
  F8C_DEVICE Wide fold(const T *from, int r, Repeats repeats) const {
    const Index part = row(r) / repeats.run;
    const Index first = part / Parts * repeats.copies * repeats.run + row(r) % repeats.run;
    Wide sum = {};
    for (Index copy = part % Parts; copy < repeats.copies; copy += Parts)
      sum = sum + widen(load(from, r, [&](Index) { return first + copy * repeats.run; }));
    return sum;
  }

  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void store(T *to, int r, Packed<T> packed) const {
    using L = Layout<T, Columns, Padding, Offset, Width>;
    if constexpr (Padding > 1)
      packed = clip(packed, r);
    char *first = reinterpret_cast<char *>(to) + L::byteAt(row(r), column());
    F8C_EACH(i, L::pieces)
      if (to && row(r) < padded<Padding>(rows) && fits(i * L::perPiece, L::reach))
        storePiece<L::piece>(packed.words, i * L::piece, first + i * L::piece);
  }

  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void storeGradient(T *to, int r, Packed<T> packed, bool accumulate) const {
    if (to && accumulate)
      packed = narrow<T>(widen(load<Padding, Offset, Width>(to, r)) + widen(packed));
    store<Padding, Offset, Width>(to, r, packed);
  }

  F8C_DEVICE void storeOne(F32 *to, int r, float value) const {
    if (to && row(r) < rows && column() == 0)
      to[row(r)].bits = __float_as_uint(value);
  }

  // Each thread turns its 4 x 4 squares of bytes in registers, and the words then change hands in
  // shared memory.
  template <int Padding, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void storeTransposed(T *to, Patch<T> patch) const {
    static_assert(sizeof(T) == 1 && Padding % 16 == 0, "only padded float8 is transposed");
    constexpr int perLine = height / 16, spread = 8 / perLine;
    if (!to)
      return;
    F8C_EACH(r, threadRows)
      patch.rows[r] = clip(patch.rows[r], r);
    __syncthreads();
    F8C_EACH(square, lanes / 4) {
      const unsigned a = patch.rows[0].words[square], b = patch.rows[1].words[square];
      const unsigned c = patch.rows[2].words[square], d = patch.rows[3].words[square];
      unsigned turned[4];
      F8C_EACH(i, 4) {
        const unsigned half = i < 2 ? 0x5140 : 0x7362;
        turned[i] = __byte_perm(__byte_perm(a, b, half), __byte_perm(c, d, half),
                                i % 2 == 0 ? 0x5410 : 0x7632);
      }
      exchange()[slotOf(down(), across() * 4 + square) ^ down() / 4 * spread] =
          uint4{turned[0], turned[1], turned[2], turned[3]};
    }
    __syncthreads();
    const int piece = threadIdx.x % perLine;
    const Index stride = padded<Padding>(rows), along = top + piece * 16;
    F8C_EACH(pass, threadRows) {
      const int line = (pass * blockThreads + threadIdx.x) / perLine;
      unsigned words[4];
      F8C_EACH(i, 4)
        words[i] = wordAt(slotOf(piece * 4 + i, line / 4) ^ piece * spread, line % 4);
      if (left + line < padded<Padding>(Columns) && along < stride)
        storeGlobal(to + (Offset + left + line) * stride + along, words);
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

  // Adds the threads' sums from top to bottom, into each band's row of `to`. A tile that is lower
  // than a band carries on from what the one above it left there.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void storeSums(T *to, const Wide &sums, bool accumulate = false) const {
    constexpr bool isAll = Covers == Span::Strip;
    constexpr int addends = (isAll || height < bandRows ? height : bandRows) / threadRows;
    constexpr int count = blockThreads * lanes / addends;
    if (!to)
      return;
    const Packed<F32> packed = narrow<F32>(sums);
    __syncthreads();
    F8C_EACH(quad, 4) {
      const unsigned *words = packed.words + quad * 4;
      exchange()[slotOf(down(), across() * 4 + quad)] =
          uint4{words[0], words[1], words[2], words[3]};
    }
    __syncthreads();
    F8C_EACH(pass, (count + blockThreads - 1) / blockThreads) {
      const int which = pass * blockThreads + threadIdx.x, at = which % width, band = which / width;
      if (which >= count || left + at >= Columns || (!isAll && top + band * bandRows >= rows))
        continue;
      T &element = to[(isAll ? 0 : top / bandRows + band) * Width + Offset + left + at];
      float total = height < bandRows && top % bandRows != 0 ? toFloat(element) : 0.0f;
      F8C_EACH(i, addends)
        total += __uint_as_float(wordAt(slotOf(band * addends + i, at / 4), at % 4));
      T rounded;
      storeRounded(rounded, total, false);
      storeRounded(element, toFloat(rounded), accumulate);
    }
  }

  // Around a sweep that adds to row sums, which goes from left to right.
  F8C_DEVICE void startSums() {
    left = 0;
    __syncthreads(); // Those of the rows above may still be in use.
  }
  F8C_DEVICE void finishSums() const { __syncthreads(); }

  template <typename Total>
  F8C_DEVICE void add(RowTotals<Total> &sums, int r, Wide wide) const {
    static_assert(Covers == Span::Band && (Across >= 32 || strips == 1), "chunks must stay whole");
    constexpr int threads = Across < 32 ? Across : 32;
    F8C_EACH(i, lanes)
      wide.at[i] = fits(i, Columns) ? wide.at[i] : 0.0f;
    const float part = reduce<Total, threads>(wide);
    const int chunk = column() / chunkColumns;
    float &total = sums.totals[totalsOf(r) + chunk % chunkPeriod];
    if (threadIdx.x % threads == 0)
      total = chunk < chunkPeriod ? part : Total::of(total, part);
  }

  template <typename Total>
  F8C_DEVICE float totalOf(const RowTotals<Total> &sums, int r) const {
    float total = 0.0f;
    F8C_EACH(i, chunkPeriod)
      if (i * chunkColumns < Columns)
        total = Total::of(total, sums.totals[totalsOf(r) + i]);
    return total;
  }

  // Where the tile and this thread are, for the other headers.
  static constexpr int columns = Columns, width = Across * lanes,
                       height = blockThreads / Across * threadRows;
  static constexpr unsigned strips = (Columns + width - 1) / width;

  static F8C_DEVICE int across() { return threadIdx.x % Across; }
  static F8C_DEVICE int down() { return threadIdx.x / Across; }

  // The place in `exchange` of four columns of one row of threads. The XOR spreads the writes of
  // neighbouring threads over all banks.
  static F8C_DEVICE unsigned slotOf(unsigned down, unsigned quad) {
    return down * Across * 4 + (quad ^ quad / 8 % 4);
  }
  static F8C_DEVICE unsigned wordAt(unsigned slot, int word) {
    return reinterpret_cast<unsigned *>(exchange())[slot * 4 + word];
  }

  F8C_DEVICE Index row(int r) const { return top + down() * threadRows + r; }
  F8C_DEVICE int column() const { return left + across() * lanes; }
  F8C_DEVICE bool fits(int lane, Index reach) const {
    return Columns % width == 0 || column() + lane < reach;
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
  Index top;
  int left;

private:
  static F8C_DEVICE int totalsOf(int r) {
    return (down() * threadRows + r) * (Across < 32 ? 1 : chunkPeriod);
  }

  F8C_DEVICE void moveTo(unsigned long long to) {
    index = to;
    top = Covers == Span::Band ? index * (height > bandRows ? height : bandRows)
                               : index / strips * height;
    left = Covers == Span::Band ? 0 : index % strips * width;
  }

  const unsigned workers;
  unsigned long long index;
};

} // namespace f8c
