/// What only the CPU has: vector widths, threads and streamed stores.

#include "compiler/codegen/cpu/CpuTarget.h"
#include "compiler/driver/Compile.h"
#include "lib/support/Handle.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"
#include "test/support/Rope.h"

#include <omp.h>
#include <sys/mman.h>

namespace f8c::test {
namespace {

/// LLVM splits vectors that are wider than the machine's, so any CPU can run either target's IR.
Model withLanes(const std::string &text, int64_t lanes) {
  const std::unique_ptr<compiler::Target> target =
      std::make_unique<compiler::cpu::CpuTarget>("cpu-avx2", "x86-64-v3", lanes);
  return Model(compiler::compileFor({text}, {&target, 1}), Device::cpu());
}

Model onHost(const std::string &text) {
  return Model(compile(ModelText{text}, {"cpu"}), Device::cpu());
}

TEST(Cpu, EveryVectorWidthGivesTheSameBits) {
  for (unsigned seed = 100; seed < 104; ++seed) {
    const std::string text = randomGraph(seed);
    Model host = onHost(text), narrow = withLanes(text, 32), wide = withLanes(text, 64);
    for (int rows : {200, 3}) {
      const Arrays in = randomInputs(host.module, rows, seed), expected = host.step(in);
      EXPECT_TRUE(sameBits(narrow.step(in), expected)) << text;
      EXPECT_TRUE(sameBits(wide.step(in), expected)) << text;
    }
  }
}

// A head of 32 is less than the wider vector, and one of 128 is several of either.
TEST(Cpu, EveryVectorWidthShufflesAndSumsSegmentsAlike) {
  for (const RopeSizes sizes : {RopeSizes{3, 32}, {2, 128}, {3, 64, /*isInterleaved=*/true}}) {
    Model narrow = withLanes(ropeText(sizes), 32), wide = withLanes(ropeText(sizes), 64);
    const Arrays in = randomInputs(narrow.module, 37, 1);
    EXPECT_TRUE(sameBits(narrow.step(in), wide.step(in))) << sizes.headSize;
  }
}

TEST(Cpu, EveryVectorWidthCastsBlocksAlike) {
  for (const char *recipe : {"rowwise", "rowwise_with_gw_hp", "blockwise", "mxfp8"}) {
    const std::string text = linearText(4270, 150, recipe);
    Arrays in = linearInputs(140, 4270, 150);
    in["x"] = unevenArray({140, 4270}, 0);
    EXPECT_TRUE(sameBits(withLanes(text, 32).step(in), withLanes(text, 64).step(in))) << recipe;
  }
}

TEST(Cpu, KernelsGiveTheSameBitsOnAnyNumberOfThreads) {
  Model model = onHost(linearText(64, 300));
  const Arrays in = linearInputs(1000, 64, 300);
  const int usual = omp_get_max_threads();
  omp_set_num_threads(1);
  const Values alone = model.step(in)["b.grad"].values;
  omp_set_num_threads(5);
  EXPECT_TRUE(sameBits(model.step(in)["b.grad"].values, alone));
  omp_set_num_threads(usual);
}

/// `bytes` bytes that end where a page that cannot be touched begins.
Handle<void *> beforeGuardPage(size_t bytes) {
  constexpr size_t span = 1 << 20;
  auto *first =
      static_cast<char *>(mmap(nullptr, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(first, span, PROT_READ | PROT_WRITE);
  return {first + span - bytes, [first](void *) { munmap(first, 2 * span); }};
}

TEST(Cpu, RaggedRowsTouchNothingPastTheirEnd) {
  constexpr int64_t rows = 16;
  for (int64_t lanes : {32, 64})
    for (int64_t columns : {1, 7, 47, 127}) {
      Model model =
          withLanes(quantizeText(columns, DType::F32, DType::F8E4M3FN, "scaling = static"), lanes);
      const Handle<void *> x = beforeGuardPage(rows * columns * 4),
                           q = beforeGuardPage(rows * columns);
      std::fill_n(static_cast<float *>(x.get()), rows * columns, 1);
      float scale = 0;
      Layer(model.context, "cast", model.module, {})
          .infer({{x.get(), DType::F32, {rows, columns}}},
                 {{q.get(), DType::F8E4M3FN, {rows, columns}}, {&scale, DType::F32}});
      EXPECT_EQ(std::string(static_cast<char *>(q.get()), rows * columns),
                std::string(rows * columns, 0x38));
    }
}

TEST(Cpu, InverseScalesMayOverflowTogether) {
  Model model = onHost(linearText(2, 1, "tensorwise", DType::F32));
  EXPECT_EQ(
      model
          .infer({{"x", {{1, 2}, {1e22F, 0}}}, {"w", {{1, 2}, {0, 1e22F}}}, {"b", {{1}, {3}}}})["y"]
          .values,
      Values{3});
}

TEST(Cpu, AStoredNanHasOneEncoding) {
  const Device device = Device::cpu();
  for (DType type : {DType::BF16, DType::F16, DType::F32}) {
    Context context(device);
    const std::string text = fmt::format(R"(
      func.func @f(%x: tensor<2x{0}>) -> tensor<2x{0}> {{
        %y = arith.negf %x : tensor<2x{0}>
        return %y : tensor<2x{0}>
      }})",
                                         nameOf(type));
    const Tensor x(device, type, {2}), y(device, type, {2});
    std::vector<std::byte> nans(2 * sizeOf(type), std::byte{0xff});
    nans.back() = std::byte{0x7f};
    x.writeBytes(nans);
    Layer(context, "f", compile(ModelText{text}, {"cpu"}), {}).infer({x}, {y});
    nans[sizeOf(type) - 1] = std::byte{0x7f};
    EXPECT_EQ(y.readBytes(), nans);
  }
}

// Rows of y and of the weight's gradient pick out rows of the two casts, which are large and
// aligned enough to bypass the caches.
TEST(Cpu, StreamedStoresGiveBothLayouts) {
  constexpr int64_t m = 2112, k = 4160;
  const std::string text = linearText(k, 1,
                                      "tensorwise, input = <scaling = static>, weight = <scaling = "
                                      "static>, grad_output = <scaling = static>");
  Arrays in = {{"x", randomArray({m, k}, 1)},
               {"w", filledArray({1, k}, 0)},
               {"b", filledArray({1}, 0)},
               {"y.grad", filledArray({m, 1}, 0)}};
  const Values cast = castReference(DType::F8E4M3FN, in["x"].values, 1);
  for (int64_t lanes : {32, 64}) {
    Model model = withLanes(text, lanes);
    for (const auto &[row, column] : {std::pair<int64_t, int64_t>{77, 33}, {m - 1, k - 1}}) {
      in["y.grad"].values[row] = in["w"].values[column] = 1;
      Arrays out = model.step(in);
      in["y.grad"].values[row] = in["w"].values[column] = 0;
      EXPECT_EQ(out["w.grad"].values,
                Values(cast.begin() + (row * k), cast.begin() + ((row + 1) * k)));
      for (int64_t i = 0; i < m; ++i)
        ASSERT_EQ(out["y"].values[i], cast[(i * k) + column]);
    }
  }
}

} // namespace
} // namespace f8c::test
