// The totals of a tile's rows, in shared memory. Each warp adds its 512 columns pairwise, chunks
// that are 8 apart are added in order, and then so are those 8 totals, whatever the tile's shape.
namespace f8c {

// Around a sweep that adds to row totals, which goes from left to right.
template <typename Tile>
F8C_DEVICE void startTotals(Tile &tile) {
  tile.left = 0;
  __syncthreads(); // Those of the rows above may still be in use.
}
F8C_DEVICE void finishTotals() { __syncthreads(); }

template <typename Total>
class RowTotals {
public:
  template <typename Tile>
  F8C_DEVICE void add(const Tile &tile, int r, Wide wide) {
    static_assert(Tile::hasAllColumns && (Tile::width >= chunkColumns || Tile::strips == 1),
                  "chunks must stay whole");
    constexpr int threads = (Tile::width < chunkColumns ? Tile::width : chunkColumns) / lanes;
    F8C_REPEAT(lanes, wide.at[i] = tile.fits(i, Tile::columns) ? wide.at[i] : 0.0f);
    const float part = reduce<Total, threads>(wide);
    const int chunk = tile.column() / chunkColumns;
    float &total = totals[firstOf<Tile>(r) + chunk % chunkPeriod];
    if (threadIdx.x % threads == 0)
      total = chunk < chunkPeriod ? part : Total::of(total, part);
  }

  template <typename Tile>
  F8C_DEVICE float of(const Tile &, int r) const {
    float total = 0.0f;
    F8C_EACH(i, chunkPeriod)
      if (i * chunkColumns < Tile::columns)
        total = Total::of(total, totals[firstOf<Tile>(r) + i]);
    return total;
  }

private:
  static constexpr int chunkColumns = 32 * lanes, chunkPeriod = 8;

  template <typename Tile>
  static F8C_DEVICE int firstOf(int r) {
    return (Tile::down() * threadRows + r) * (Tile::width < chunkColumns ? 1 : chunkPeriod);
  }

  float totals[bandRows * chunkPeriod];
};

} // namespace f8c
