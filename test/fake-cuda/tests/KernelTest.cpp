/// What threads do together, and what the intrinsics compute.

#include "test/fake-cuda/tests/Fixture.h"

#include <cuda_fp8.h>

#include <bit>
#include <random>
#include <span>

namespace f8c::test {
namespace {

class Kernels : public Fixture {
protected:
  /// Expects each of 64 threads to give `expected(t)` for `value`, after `statements`.
  void expectEach(const std::string &value, unsigned (*expected)(unsigned),
                  const std::string &statements = "") {
    const CUdeviceptr p = allocate(64 * sizeof(unsigned));
    EXPECT_CUDA(launch(build(fmt::format("{}\np[t] = {};", statements, value)), p, 1, 64));
    for (unsigned t = 0; const unsigned got : download(p, 64))
      EXPECT_EQ(got, expected(t++)) << value;
  }
};

TEST_F(Kernels, ShufflesStayWithinAWarpOrItsPart) {
  expectEach("__shfl_sync(~0u, t, 3)", [](unsigned t) { return (t / 32 * 32) + 3; });
  expectEach("__shfl_sync(~0u, t, 11, 8)", [](unsigned t) { return (t / 8 * 8) + 3; });
  expectEach("__shfl_xor_sync(~0u, t, 5)", [](unsigned t) { return t ^ 5; });
  expectEach("__shfl_down_sync(~0u, t, 3, 16)", [](unsigned t) { return t % 16 < 13 ? t + 3 : t; });
  expectEach("__shfl_up_sync(~0u, t, 2)", [](unsigned t) { return t % 32 >= 2 ? t - 2 : t; });
  expectEach("__ballot_sync(~0u, t % 4 == 1)", [](unsigned) { return 0x22222222U; });
  expectEach("f8c::warpMax(t * 7 % 32 + t / 32)", [](unsigned t) { return 31 + (t / 32); });
}

TEST_F(Kernels, BarriersOrderSharedMemory) {
  expectEach(
      "s[63 - t]", [](unsigned t) { return 63 - t; },
      "__shared__ unsigned s[64]; s[t] = t; __syncthreads();");
  expectEach(
      "s[t ^ 1]", [](unsigned t) { return t ^ 1; },
      "__shared__ unsigned s[64]; s[t] = t; __syncwarp();");
}

// A plain launch forms the clusters that the source asks for, of consecutive blocks, and of any
// size up to 8. Each block sends its number to all of its cluster.
TEST_F(Kernels, TheBlocksOfAClusterWriteEachOthersSharedMemory) {
  if (capability() < 90)
    GTEST_SKIP() << "clusters need sm_90";
  for (const unsigned size : {3U, 8U}) {
    CUfunction kernel = build(fmt::format(R"(__shared__ float s[{0}];
                                             f8c::meetCluster();
                                             if (t < {0})
                                               f8c::storeInCluster(s + blockIdx.x % {0}, t, blockIdx.x);
                                             f8c::syncCluster();
                                             if (t < {0})
                                               p[blockIdx.x * {0} + t] = s[t];)",
                                          size),
                              fmt::format("__cluster_dims__({}, 1, 1)", size));
    const unsigned blocks = 5 * size;
    const std::size_t count = std::size_t{blocks} * size;
    const CUdeviceptr p = allocate(count * sizeof(unsigned));
    EXPECT_CUDA(launch(kernel, p, blocks, 256));
    for (unsigned i = 0; const unsigned got : download(p, count)) {
      EXPECT_EQ(got, (i / size / size * size) + (i % size)) << "clusters of " << size;
      ++i;
    }
    EXPECT_NE(launch(kernel, p, blocks - 1, 256), CUDA_SUCCESS);
  }
}

TEST_F(Kernels, BytesArePickedFromTheLowestUp) {
  expectEach("__byte_perm(0x33221100, 0x77665544, 0x7250)", [](unsigned) { return 0x77225500U; });
}

TEST_F(Kernels, AtomicsCountEveryThreadOfEveryBlock) {
  const CUdeviceptr p = upload({0, 0, 0});
  EXPECT_CUDA(
      launch(build("atomicAdd(p, 1u); atomicMax(p + 1, t * blockIdx.x); atomicInc(p + 2, 10u);"), p,
             5, 70));
  EXPECT_THAT(download(p, 3), testing::ElementsAre(350, 69 * 4, 350 % 11));
}

// Each input is a bf16 value, with its low half zero, random, or at or beside a tie.
TEST_F(Kernels, ConversionsEqualThoseOfNvidiasHeaders) {
  constexpr unsigned count = 1 << 18, slots = 6;
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): tests repeat.
  std::vector<unsigned> words(count * slots);
  for (unsigned i = 0; i < count; ++i) {
    const std::array<unsigned, 4> low = {0, static_cast<unsigned>(random() % 0x10000),
                                         0x8000 - (i % 2), 0x1000 + (i % 2)};
    words[i * slots] = i << 16 | low.at(i >> 16);
  }
  const CUdeviceptr p = upload(words);
  EXPECT_CUDA(launch(build(R"(p += (blockIdx.x * 256 + t) * 6;
                              const float x = __uint_as_float(p[0]);
                              p[1] = f8c::packE4M3(x, 2), p[2] = f8c::packE5M2(x, 2);
                              p[3] = f8c::packBF16(x, 2), p[4] = f8c::packF16(x, 2);
                              p[5] = f8c::pairE4M3ToF16(p[0] >> 16);)"),
                     p, count / 256, 256));
  words = download(p, words.size());
  for (unsigned i = 0; i < count; ++i) {
    const float2 pair{std::bit_cast<float>(words[i * slots]), 2};
    auto bits = [](auto halves) { return unsigned{halves.x} | unsigned{halves.y} << 16; };
    ASSERT_THAT(std::span(words).subspan((i * slots) + 1, slots - 1),
                testing::ElementsAre(__nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3),
                                     __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2),
                                     bits(__nv_bfloat162_raw(__float22bfloat162_rn(pair))),
                                     bits(__half2_raw(__float22half2_rn(pair))),
                                     bits(__nv_cvt_fp8x2_to_halfraw2(i & 0xffff, __NV_E4M3))))
        << std::hex << words[i * slots];
  }
}

// Every bf16 value, times a random one and times one from a list of edges. The expected product is
// exact in f64, and rounded once.
TEST_F(Kernels, APairOfBf16ProductsRoundsOnceAndKeepsSubnormals) {
  constexpr std::size_t count = 1 << 16;
  constexpr std::array<unsigned, 7> edges = {0x0000, 0x8000, 0x0001, 0x3f00,
                                             0x3f81, 0x7f7f, 0xff80};
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): tests repeat.
  std::vector<unsigned> factors(count);
  for (std::size_t i = 0; i < count; ++i)
    factors[i] = static_cast<unsigned>(random() << 16) | edges.at(i % edges.size());
  const CUdeviceptr p = upload(factors);
  EXPECT_CUDA(launch(build(R"(const unsigned i = blockIdx.x * 256 + t;
                              p[i] = f8c::multiplyPairBF16(i << 16 | i, p[i]);)"),
                     p, count / 256, 256));
  const std::vector<unsigned> products = download(p, count);
  auto wide = [](unsigned bits) { return double{std::bit_cast<float>(bits << 16)}; };
  for (unsigned i = 0; i < count; ++i)
    for (const int shift : {0, 16}) {
      const double exact = wide(i) * wide(factors[i] >> shift);
      ASSERT_EQ(products[i] >> shift & 0xffff, __nv_bfloat16_raw(__double2bfloat16(exact)).x)
          << std::hex << i << " times " << (factors[i] >> shift & 0xffff);
    }
}

TEST_F(Kernels, MaximaKeepANan) {
  expectEach("f8c::maximum(t, __uint_as_float(0x7fc00000 + t)) == t", [](unsigned) { return 0U; });
  expectEach("f8c::maximumPairBF16(0xc0003f80, 0x3f807fc0 + t)",
             [](unsigned) { return 0x3f807fffU; });
}

} // namespace
} // namespace f8c::test
