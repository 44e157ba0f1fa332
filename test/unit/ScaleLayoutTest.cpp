#include "lib/numerics/ScaleLayout.h"

#include <gmock/gmock.h>

#include <set>

namespace f8c::test {
namespace {

TEST(ScaleLayout, MxTilesInterleaveRowsThatAre32Apart) {
  constexpr std::int64_t k = 160;
  EXPECT_EQ(MxTiles::offsetOf(0, 31, k), 0);
  EXPECT_EQ(MxTiles::offsetOf(0, 32, k), 1);
  EXPECT_EQ(MxTiles::offsetOf(32, 0, k), 4);
  EXPECT_EQ(MxTiles::offsetOf(1, 0, k), 16);
  EXPECT_EQ(MxTiles::offsetOf(127, 127, k), 511);
  EXPECT_EQ(MxTiles::offsetOf(0, 128, k), 512);
  EXPECT_EQ(MxTiles::offsetOf(128, 0, k), 1024);
}

TEST(ScaleLayout, EachLineOfMxTilesStartsAtItsFirstElement) {
  constexpr std::int64_t count = 130, k = 288;
  ASSERT_EQ(MxTiles::bytesFor(count, k), 2 * 3 * 512);
  for (std::int64_t line = 0; line < MxTiles::bytesFor(count, k) / 16; ++line) {
    const auto [row, along] = MxTiles::firstIn(line, k);
    EXPECT_EQ(MxTiles::offsetOf(row, along, k), line * 16);
  }
}

TEST(ScaleLayout, EachBlockHasItsOwnScaleInsideTheStorage) {
  constexpr std::int64_t count = 130, k = 288;
  struct Case {
    ScaleLayout layout;
    std::int64_t blocks, bytes;
  };
  for (const auto &[layout, blocks, bytes] : {
           Case{{}, 1, 4},
           Case{{.rows = 1, .padding = 16, .byDepth = true}, 130, 144 * 4},
           Case{{.rows = 1, .depth = 128}, 130 * 3, 130 * 3 * 4},
           Case{{.rows = 1, .depth = 128, .padding = 16, .byDepth = true}, 130 * 3, 144 * 3 * 4},
           Case{{.rows = 128, .depth = 128, .padding = 4}, 2 * 3, 2 * 4 * 4},
           Case{{.rows = 1, .depth = 32, .tiled = true}, 130 * 9, 6 * 512},
       }) {
    const ScaleIndexer indexer = ScaleIndexer::of(layout, count, k);
    std::set<std::int64_t> indices;
    for (std::int64_t row = 0; row < count; ++row)
      for (std::int64_t along = 0; along < k; ++along)
        indices.insert(indexer.indexOf(row, along));
    EXPECT_EQ(layout.bytesFor(count, k), bytes);
    EXPECT_EQ(std::ssize(indices), blocks);
    EXPECT_LT(*indices.rbegin() * (layout.tiled ? 1 : 4), bytes);
  }
}

} // namespace
} // namespace f8c::test
