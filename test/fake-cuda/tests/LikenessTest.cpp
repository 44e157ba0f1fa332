/// Holds the stand-ins to all that the real libraries will say without a GPU.

#include "lib/support/Handle.h"
#include "lib/support/SharedLibrary.h"

#include <cublasLt.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nvrtc.h>

#include <array>
#include <deque>

namespace f8c::test {
namespace {

#define F8C_FROM(library, name) (library).get<decltype(name)>(#name)

using Lines = std::vector<std::string>;

/// What a descriptor answers when each attribute is measured, read, written with every size, and
/// read again. Its values are nonsense, which neither library checks at this point.
template <typename Descriptor, typename Attribute>
Lines probe(Descriptor descriptor, int count,
            cublasStatus_t (*getter)(Descriptor, Attribute, void *, size_t, size_t *),
            cublasStatus_t (*setter)(Descriptor, Attribute, const void *, size_t)) {
  // A C++ enum cannot hold the numbers past its last, which a C library may still know.
  const auto get =
      reinterpret_cast<cublasStatus_t (*)(Descriptor, int, void *, size_t, size_t *)>(getter);
  const auto set =
      reinterpret_cast<cublasStatus_t (*)(Descriptor, int, const void *, size_t)>(setter);
  Lines lines;
  for (int attribute = 0; attribute < count; ++attribute) {
    size_t bytes = 0;
    if (get(descriptor, attribute, nullptr, 0, &bytes) != CUBLAS_STATUS_SUCCESS)
      continue;
    auto read = [&](size_t size) {
      std::array<std::uint64_t, 2> value{};
      const int status = get(descriptor, attribute, value.data(), size, nullptr);
      return fmt::format(" get {}: {} {:#x};", size, status, value[0]);
    };
    std::string line = fmt::format("attribute {} of {} bytes;{}", attribute, bytes, read(bytes));
    for (const size_t size : {0, 1, 2, 4, 8, 16}) {
      const std::array<std::uint64_t, 2> value{99};
      const int status = set(descriptor, attribute, value.data(), size);
      line += fmt::format(" set {}: {};{}", size, status, read(size));
    }
    lines.push_back(line);
  }
  return lines;
}

/// As f8c does, because the real libraries leak when they are closed.
const SharedLibrary &openForGood(const std::string &path) {
  static auto &libraries = *new std::deque<SharedLibrary>;
  return libraries.emplace_back(path, path);
}

Lines describeCublasLt(const std::string &path) {
  const SharedLibrary &library = openForGood(path);
  Lines lines;
#define F8C_PROBE(Kind, ...)                                                                       \
  {                                                                                                \
    cublasLt##Kind##_t created = nullptr;                                                          \
    EXPECT_EQ(F8C_FROM(library, cublasLt##Kind##Create)(&created __VA_OPT__(, ) __VA_ARGS__), 0);  \
    for (const std::string &line :                                                                 \
         probe(created, 64, F8C_FROM(library, cublasLt##Kind##GetAttribute),                       \
               F8C_FROM(library, cublasLt##Kind##SetAttribute)))                                   \
      lines.push_back(#Kind " " + line);                                                           \
    EXPECT_EQ(F8C_FROM(library, cublasLt##Kind##Destroy)(created), 0);                             \
  }
  F8C_PROBE(MatmulDesc, CUBLAS_COMPUTE_32F, CUDA_R_32F)
  F8C_PROBE(MatrixLayout, CUDA_R_8F_E4M3, 32, 48, 16)
  F8C_PROBE(MatmulPreference)
  for (int status = 0; status <= CUBLAS_STATUS_LICENSE_ERROR; ++status)
    lines.emplace_back(
        F8C_FROM(library, cublasLtGetStatusName)(static_cast<cublasStatus_t>(status)));
  lines.push_back(fmt::format("version {}", F8C_FROM(library, cublasLtGetVersion)()));
  return lines;
}

Lines describeNvrtc(const std::string &path) {
  const SharedLibrary &library = openForGood(path);
  Lines lines;
  auto compile = [&](const char *source, const char *option) {
    nvrtcProgram program = nullptr;
    constexpr std::array names = {"a/once.h", "b/plain.h"};
    constexpr std::array headers = {"#pragma once\nstruct Once {};",
                                    "#include \"a/once.h\"\nstruct Plain : Once {};"};
    F8C_FROM(library, nvrtcCreateProgram)(&program, source, "probe", names.size(), headers.data(),
                                          names.data());
    const nvrtcResult result = F8C_FROM(library, nvrtcCompileProgram)(program, 1, &option);
    size_t bytes = 0;
    F8C_FROM(library, nvrtcGetCUBINSize)(program, &bytes);
    lines.push_back(fmt::format("{} with {}: {}, {}", source, option,
                                F8C_FROM(library, nvrtcGetErrorString)(result),
                                bytes > 0 ? "a cubin" : "no cubin"));
    F8C_FROM(library, nvrtcDestroyProgram)(&program);
  };
  for (const char *option :
       {"-arch=sm_70", "-arch=sm_89", "-arch=sm_90a", "-arch=sm_91", "-arch=sm_120",
        "-arch=compute_90", "--fmad=false", "--no-such-option"})
    compile("extern \"C\" __global__ void kernel() {}", option);
  for (const char *source :
       {"#include <stdint.h>", "__device__ uint32_t x;", "__device__ size_t x;",
        "__device__ float x = INFINITY;", "__device__ uint4 x;",
        "#ifndef __CUDACC__\n#error\n#endif", "__device__ Once x;", "#include \"once.h\"",
        "#include \"b/plain.h\"\n#include \"a/once.h\"\n__device__ Plain x;",
        "#include \"b/plain.h\"\n#include \"b/plain.h\""})
    compile(source, "-arch=sm_90");
  return lines;
}

// The real ones come first, while no driver stand-in is there for them to find.
TEST(Likeness, OfCublasLt) {
  const Lines real = describeCublasLt(REAL_CUBLASLT), fake = describeCublasLt(FAKE_CUBLASLT);
  // The real one has some attributes that its header does not list.
  EXPECT_THAT(fake, testing::IsSubsetOf(real));
  EXPECT_THAT(fake, testing::Contains(testing::StartsWith("MatmulDesc attribute 25 of 1 bytes")));
}

TEST(Likeness, OfNvrtc) {
  const Lines real = describeNvrtc(REAL_NVRTC);
  EXPECT_THAT(describeNvrtc(FAKE_NVRTC), testing::ElementsAreArray(real));
}

} // namespace
} // namespace f8c::test
