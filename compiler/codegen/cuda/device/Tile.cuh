/// How a block of 256 threads covers a tile of 16,384 elements. Each thread takes 16 columns of 4
/// consecutive rows. With 8 threads across, a tile is 128 x 128; with 256, it is 4 x 4096.
#pragma once

#include "compiler/codegen/cuda/device/Access.cuh"
#include "compiler/codegen/cuda/device/Geometry.h"
#include "compiler/codegen/cuda/device/Lanes.cuh"
#include "compiler/codegen/cuda/device/Launch.cuh"
#include "lib/cuda/device/Numerics.cuh"

namespace f8c {

constexpr int stripRows = 128;

template <int Padding>
F8C_DEVICE Index padded(Index size) {
  static_assert((Padding & (Padding - 1)) == 0);
  return (size + Padding - 1) & -Padding;
}

/// One thread's part of a tile: `threadRows` rows of `lanes` columns.
template <typename T>
struct Patch {
  /// Shifts the rows up and sets the last. Indexing by a loop variable would put them in local
  /// memory.
  F8C_DEVICE void append(const Packed<T> &row) {
    F8C_REPEAT(threadRows - 1, rows[i] = rows[i + 1]);
    rows[threadRows - 1] = row;
  }

  Packed<T> rows[threadRows];
};

/// The part of the matrix that a block or a cluster covers: one tile, a strip of all rows, all
/// columns of a tile's rows, or all columns of a band. A tile that is higher than a band covers
/// several bands.
enum class Span { Tile, Strip, Rows, Band };

/// The counterpart of `Cluster` for a span that a single block covers.
struct OneBlock {
  static constexpr unsigned launched = 1, working = 1;
};

/// A block's current tile, and this thread's accesses to it. `r` is a row of the thread's patch.
///
/// A launch over zero rows still has blocks. Their tiles are invalid, and every access to them is
/// masked.
template <int Columns, Span Covers, int Across, typename Team = OneBlock>
class Tile {
public:
  F8C_DEVICE Tile(Index rows, Worker worker) : rows(rows), workers(worker.count) {
    moveTo(worker.index);
  }

  F8C_DEVICE bool isValid() const {
    return Covers == Span::Strip ? index < strips : top < rows && rank() < blocks;
  }
  F8C_DEVICE void next() { moveTo(index + workers); }

  /// The `move` methods step to the next tile within the span, and return false at its edge. Rows
  /// of padding extend to the end of the last band, and belong to the span that has the matrix's
  /// last row.
  F8C_DEVICE bool moveDown() {
    top += height;
    if constexpr (Covers == Span::Strip)
      return top < rows;
    else
      return height < bandRows && top % bandRows != 0 && (Covers == Span::Band || top >= rows);
  }
  F8C_DEVICE bool moveRight() {
    return strips > blocks && left + step < Columns && (left += step, true);
  }
  F8C_DEVICE bool moveLeft() { return strips > blocks && left >= step && (left -= step, true); }
  F8C_DEVICE void moveToLeftEdge() { left = rank() * width; }

  /// Loads this thread's lanes of row `r`. Elements outside the matrix are zero.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE Packed<T> load(const T *from, int r, Rows source = {}) const {
    using L = Layout<T, Columns, Padding, Offset, Width>;
    const char *first = reinterpret_cast<const char *>(from) + L::byteAt(source(row(r)), column());
    // Pieces smaller than a word are merged only after all have loaded, so that the loads overlap.
    constexpr int pieceWords = (L::piece + 3) / 4;
    unsigned loaded[L::pieces * pieceWords] = {};
    F8C_REPEAT(L::pieces, {
      if (row(r) < rows && fits(i * L::perPiece, L::reach))
        loadPiece<L::piece>(loaded + i * pieceWords, first + i * L::piece);
    });
    Packed<T> packed = {};
    constexpr int step = L::piece / pieceWords;
    F8C_REPEAT(L::pieces * pieceWords, packed.words[i * step / 4] |= loaded[i] << i * step % 4 * 8);
    return packed;
  }

  /// Loads all of this thread's rows, so that their loads are in flight together.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE Patch<T> loadPatch(const T *from, Rows source = {}) const {
    Patch<T> patch;
    F8C_REPEAT(threadRows, patch.rows[i] = load<Padding, Offset, Width>(from, i, source));
    return patch;
  }

  /// Loads the single value that row `r` broadcasts to all columns.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE float loadOne(const T *from, int r, Rows source = {}) const {
    using L = Layout<T, 1, Padding, Offset, Width>;
    return row(r) < rows ? toFloat(from[source(row(r)) * L::stride + Offset]) : 0.0f;
  }

  /// `above` is the number of the launch's rows that precede the tile's group.
  template <int Parts, typename T>
  F8C_DEVICE Wide fold(const T *from, int r, Repeats repeats, Index above = 0) const {
    const Index own = above + row(r), part = own / repeats.run;
    const Index first = part / Parts * repeats.copies * repeats.run + own % repeats.run;
    Wide sum = {};
    for (Index copy = part % Parts; copy < repeats.copies; copy += Parts)
      sum = sum + widen(load(from, r, [&](Index) { return first + copy * repeats.run; }));
    return sum;
  }

  /// Stores this thread's lanes of row `r`, and zeros in the padding. Every thread of the warp must
  /// call it.
  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T,
            typename Rows = SameRow>
  F8C_DEVICE void store(T *to, int r, Packed<T> packed, Rows target = {}) const {
    using L = Layout<T, Columns, Padding, Offset, Width>;
    if constexpr (Padding > 1)
      packed = clip(packed, r);
    if constexpr (L::sharesSectors)
      shareSectors(packed.words);
    char *first = reinterpret_cast<char *>(to) + L::byteAt(target(row(r)), column());
    F8C_REPEAT(L::pieces, {
      if (to && row(r) < padded<Padding>(rows) && fits(i * L::perPiece, L::reach))
        storePiece<L::piece>(packed.words, i * L::piece, first + L::byteOfStore(i));
    });
  }

  template <int Padding = 1, int Offset = 0, int Width = Columns, typename T>
  F8C_DEVICE void storeGradient(T *to, int r, Packed<T> packed, bool accumulate) const {
    if (to && accumulate)
      packed = narrow<T>(widen(load<Padding, Offset, Width>(to, r)) + widen(packed));
    store<Padding, Offset, Width>(to, r, packed);
  }

  /// A *quad* is four adjacent threads, which have the same four rows. A value that is the same all
  /// along a row, such as a norm's factor, is computed once in each quad: each thread takes the row
  /// `ownRow`, and `ofRow` fetches the value of row `r`. Every thread of the warp must call that.
  static F8C_DEVICE int ownRow() {
    static_assert(Across >= threadRows);
    return threadIdx.x % threadRows;
  }
  static F8C_DEVICE float ofRow(int r, float own) { return __shfl_sync(~0u, own, r, threadRows); }
  static F8C_DEVICE bool ofRow(int r, bool own) { return ofRow(r, own ? 1.0f : 0.0f) != 0.0f; }
  F8C_DEVICE int quadColumn() const { return column() - ownRow() * lanes; }

  F8C_DEVICE void storeOwnRow(F32 *to, float value) const {
    if (to && row(ownRow()) < rows && quadColumn() == 0)
      to[row(ownRow())].bits = __float_as_uint(value);
  }

  template <typename T>
  F8C_DEVICE void measure(unsigned &amax, int r, const Packed<T> &packed) const {
    const unsigned largest = largestMagnitude(trim(packed));
    amax = larger(amax, isInside(r) ? largest : 0);
  }

  F8C_DEVICE void add(Wide &sums, int r, const Wide &wide) const {
    F8C_REPEAT(lanes, sums.at[i] += row(r) < rows ? wide.at[i] : 0.0f);
  }

  /// The geometry of the tile and this thread's position in it, for the other headers.
  static constexpr int columns = Columns, width = Across * lanes;
  /// The order of a strip's sums depends on its height, so a narrow strip leaves threads idle
  /// instead of growing higher.
  static constexpr int height =
      Covers == Span::Strip ? stripRows : blockThreads / Across * threadRows;
  static constexpr Span covers = Covers;
  static constexpr bool hasAllColumns = Covers == Span::Rows || Covers == Span::Band;
  static constexpr unsigned strips = (Columns + width - 1) / width, blocks = Team::working;

  static F8C_DEVICE int across() { return threadIdx.x % Across; }
  static F8C_DEVICE int down() { return threadIdx.x / Across; }

  /// Returns the block's position among those that share its span.
  F8C_DEVICE unsigned rank() const { return static_cast<unsigned>(index) % Team::launched; }
  F8C_DEVICE Index row(int r) const {
    const bool isIdle = Covers == Span::Strip && down() * threadRows >= height;
    return (isIdle ? rows : top) + down() * threadRows + r;
  }
  F8C_DEVICE int column() const { return left + across() * lanes; }
  F8C_DEVICE bool fits(int lane, Index reach) const {
    return Columns % width == 0 || column() + lane < reach;
  }
  F8C_DEVICE bool isInside(int r) const { return row(r) < rows && fits(0, Columns); }

  /// Zeroes the lanes that a ragged right edge cuts off.
  template <typename T>
  F8C_DEVICE Packed<T> trim(Packed<T> packed) const {
    constexpr int keptBits = Columns % lanes * 8 * sizeof(T);
    if constexpr (keptBits > 0) {
      F8C_EACH(i, packed.wordCount)
        if (keptBits < 32 * (i + 1) && !fits(lanes - 1, Columns))
          packed.words[i] &= keptBits > 32 * i ? (1u << keptBits % 32) - 1 : 0;
    }
    return packed;
  }

  /// Zeroes every lane outside the matrix.
  template <typename T>
  F8C_DEVICE Packed<T> clip(Packed<T> packed, int r) const {
    F8C_REPEAT(Packed<T>::wordCount, packed.words[i] = isInside(r) ? packed.words[i] : 0);
    return trim(packed);
  }

  const Index rows;
  Index top;
  int left;

private:
  static constexpr int spanRows = Covers == Span::Band && height < bandRows ? bandRows : height;
  static constexpr int step = blocks * width;

  F8C_DEVICE void moveTo(unsigned long long to) {
    index = to;
    constexpr unsigned sideBySide = hasAllColumns ? Team::launched : strips;
    top = index / sideBySide * spanRows;
    left = index % sideBySide * width;
  }

  const unsigned workers;
  unsigned long long index;
};

} // namespace f8c
