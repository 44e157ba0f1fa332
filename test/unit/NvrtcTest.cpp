/// What the real NVRTC can prove with no GPU.

#include "lib/cuda/Nvrtc.h"
#include "compiler/driver/Compile.h"
#include "lib/io/Artifact.h"
#include "lib/support/Files.h"
#include "lib/support/Internal.h"
#include "test/support/Blocks.h"
#include "test/support/CheckedModel.h"
#include "test/support/CudaSource.h"
#include "test/support/Experts.h"
#include "test/support/Model.h"
#include "test/support/Rope.h"

#include <elf.h>

#include <cstring>
#include <regex>

namespace f8c::test {
namespace {

class SuiteKernels : public testing::TestWithParam<int> {};

// The stand-ins have kept the source of every module that the suites loaded. Building them all
// takes minutes, so the architectures share out a sample unless F8C_TEST_FULL is set.
TEST_P(SuiteKernels, BuildWithNoSpillsAndNoLocalMemory) {
  const char *folder = std::getenv("FAKE_CUDA_SOURCES");
  ASSERT_NE(folder, nullptr) << "CTest runs this after the suites";
  const std::regex usage(R"((\d+) bytes stack frame, (\d+) bytes spill stores)");
  const std::set<std::filesystem::directory_entry> files(
      std::filesystem::directory_iterator(folder), {});
  // The architecture that builds each module in turn, and none for the rest of the round.
  constexpr std::array<int, 72> builder = {90, 89, 90, 100, 90, 120};
  int modules = 0, kernels = 0, position = 0;
  for (const auto &file : files) {
    if (!std::getenv("F8C_TEST_FULL") && GetParam() != builder.at(position++ % builder.size()))
      continue;
    const std::string ptx =
        cuda::compileToPtx({readFile(file.path(), SIZE_MAX)}, fmt::format("sm_{}", GetParam()));
    // The assembler's report follows the PTX, and it makes one only along with a cubin.
    const std::string report = ptx.substr(ptx.find("// ptxas"));
    EXPECT_EQ(ptx.find(".local"), std::string::npos) << file.path();
    for (std::sregex_iterator match(report.begin(), report.end(), usage), end; match != end;
         ++match, ++kernels)
      EXPECT_EQ(match->str(), "0 bytes stack frame, 0 bytes spill stores") << file.path();
    ++modules;
  }
  fmt::print("{} kernels in {} modules\n", kernels, modules);
  EXPECT_GT(modules, 0);
  EXPECT_GT(kernels, modules);
}

INSTANTIATE_TEST_SUITE_P(Nvrtc, SuiteKernels, testing::Values(89, 90, 100, 120),
                         [](const auto &info) { return fmt::format("sm_{}", info.param); });

/// The bytes of stack that a cubin records for each function, which is where spills go.
std::vector<std::uint32_t> framesOf(std::string_view cubin) {
  // The attribute's format, number and size come before the function's index and its frame.
  constexpr std::string_view head("\x04\x11\x08\x00", 4);
  std::vector<std::uint32_t> frames;
  Elf64_Ehdr file;
  std::memcpy(&file, cubin.data(), sizeof file);
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    Elf64_Shdr section;
    std::memcpy(&section, &cubin[file.e_shoff + (index * sizeof section)], sizeof section);
    // Only .nv.info sections have this type. Machine code may contain `head` by chance.
    if (section.sh_type != SHT_LOPROC)
      continue;
    const std::string_view info = cubin.substr(section.sh_offset, section.sh_size);
    for (auto at = info.find(head); at < info.size(); at = info.find(head, at + 12))
      std::memcpy(&frames.emplace_back(), info.substr(at + 8).data(), sizeof(std::uint32_t));
  }
  return frames;
}

// The suites' tilings are mostly of ragged rows, for which none asks for fewer registers.
TEST(Nvrtc, NoTilingSpills) {
  const std::string onStack = R"(extern "C" __global__ void kernel(int *to, int i, int j) {
    volatile int local[64];
    local[i] = i;
    *to = local[j];
  })";
  ASSERT_THAT(framesOf(cuda::compileToCubin({onStack}, "sm_90")), testing::ElementsAre(256));

  for (int tiling = 1; tiling < compiler::countTilings("sm_90"); ++tiling) {
    const Module module = compiler::compileTiled({blockText(Block::Llama, 512, 512)}, {"sm_90"},
                                                 {.recipe = "blockwise"},
                                                 [&](const std::string &) { return tiling; });
    const CompiledPlan &target = artifactOf(module).targets.at(0);
    const auto frames = framesOf(std::string(target.code.begin(), target.code.end()));
    EXPECT_GE(frames.size(), target.plan.kernels.size());
    EXPECT_THAT(frames, testing::Each(0)) << "tiling " << tiling;
  }
}

TEST(Nvrtc, NoKernelOfExpertsSpills) {
  for (const char *recipe : {"delayed", "rowwise", "blockwise"}) {
    const Module module =
        compile(ModelText{expertsText({.experts = 128, .choices = 8, .width = 2048, .hidden = 768},
                                      recipe)},
                {"sm_90"});
    const CompiledPlan &target = artifactOf(module).targets.at(0);
    const auto frames = framesOf(std::string(target.code.begin(), target.code.end()));
    EXPECT_GE(frames.size(), target.plan.kernels.size());
    EXPECT_THAT(frames, testing::Each(0)) << recipe;
  }
}

void expectNoStackFrames(const cuda::Source &source, const std::string &architecture) {
  const std::string ptx = cuda::compileToPtx(source, architecture);
  const std::string report = ptx.substr(ptx.find("// ptxas"));
  EXPECT_THAT(report, testing::HasSubstr(" 0 bytes stack frame"));
  EXPECT_THAT(report, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes stack frame")));
}

// A shuffled load looks its offset up in a table, by an index that is known only at run time.
TEST(Nvrtc, TheTablesOfShuffledLoadsAreNotOnTheStack) {
  CheckedModel model({3, 45});
  buildRope(model,
            {.name = "Halves", .heads = 3, .size = 128, .turning = 128, .isInterleaved = false});
  const Module module = compile(ModelText{model.text()}, {"sm_90"});
  expectNoStackFrames({artifactOf(module).targets.at(0).source}, "sm_90");
}

TEST(Nvrtc, NoKernelOfTheLlamaTrainerSpills) {
  const cuda::Source source = {
#include "examples/llama/Kernels.inc"
  };
  for (const char *architecture : {"sm_89", "sm_90", "sm_100", "sm_120"})
    expectNoStackFrames(source, architecture);
}

// A batch of jobs is indexed at run time, which could make NVRTC copy it to the stack.
TEST(Nvrtc, NoBuiltinKernelSpills) {
  const cuda::Source source = {
#include "runtime/hal/cuda/BuiltinKernels.inc"
  };
  expectNoStackFrames(source, "sm_90");
}

constexpr std::string_view plainBody = "{ *to = i; }",
                           framedBody = "{ volatile int local[64]; local[i] = i; *to = local[j]; }";

std::string kernelText(const std::string &name, const std::string &blocks, std::string_view body) {
  return fmt::format("#ifndef {0}\n#define {0} 3\n#endif\n"
                     "extern \"C\" __global__ __launch_bounds__(256, {1}) "
                     "void {2}(int *to, int i, int j) {3}\n",
                     cuda::minBlocksMacroOf(name), blocks, name, body);
}

/// Returns the blocks per multiprocessor that the kernel `name` was finally compiled for.
int minBlocksIn(const std::string &ptx, const std::string &name) {
  constexpr std::string_view directive = ".minnctapersm ";
  return std::stoi(
      ptx.substr(ptx.find(directive, ptx.find(".entry " + name + "(")) + directive.size()));
}

TEST(Nvrtc, AStackFrameWithNoSpillAlsoGetsMoreRegisters) {
  const std::string ptx = cuda::compileToPtx(
      {kernelText("kernel_framed", cuda::minBlocksMacroOf("kernel_framed"), framedBody) +
       kernelText("kernel", cuda::minBlocksMacroOf("kernel"), plainBody)},
      "sm_100");
  EXPECT_EQ(minBlocksIn(ptx, "kernel"), 3);
  EXPECT_EQ(minBlocksIn(ptx, "kernel_framed"), 1);
}

// The sources in artifacts of earlier versions have such bounds.
TEST(Nvrtc, AKernelWithAFixedBoundKeepsItsStackFrame) {
  const std::string ptx = cuda::compileToPtx({kernelText("kernel", "3", framedBody)}, "sm_100");
  EXPECT_EQ(minBlocksIn(ptx, "kernel"), 3);
  EXPECT_THAT(ptx, testing::HasSubstr("256 bytes stack frame"));
}

// Only the artifact's source reaches NVRTC here, as when the runtime compiles it for another GPU.
TEST(Nvrtc, AStoredKernelWithAStackFrameGetsMoreRegisters) {
  const Module module = compile(ModelText{linearText(128, 128)}, {"sm_90"});
  std::string source = artifactOf(module).targets.at(0).source;
  const std::string name = artifactOf(module).targets.at(0).plan.kernels.at(0).symbol;
  ASSERT_GT(minBlocksIn(cuda::compileToPtx({source}, "sm_89"), name), 1);
  source.insert(source.find('{', source.find("void " + name + "(")) + 1,
                "volatile int local[64]; local[rows] = 1; *(int *)out0 = local[accumulate];");
  EXPECT_EQ(minBlocksIn(cuda::compileToPtx({source}, "sm_89"), name), 1);
}

TEST(Nvrtc, AChangedHeaderMissesTheCache) {
  for (const std::string value : {"12345", "54321"}) {
    const cuda::Source source = {
        .text =
            "#include \"value.h\"\nextern \"C\" __global__ void kernel(int *to) { *to = value; }",
        .headers = {{"value.h", "constexpr int value = " + value + ";"}}};
    EXPECT_THAT(cuda::compileToPtx(source, "sm_90"), testing::HasSubstr(value));
  }
}

TEST(Nvrtc, EachDeviceHeaderCompilesAlone) {
  cuda::Source source = {
#include "test/unit/DeviceHeaders.inc"
  };
  ASSERT_TRUE(source.headers.contains("lib/numerics/ScaleLayout.h"));
  for (const auto &[name, text] : source.headers) {
    source.text = fmt::format("#include \"{0}\"\n#include \"{0}\"\n", name);
    EXPECT_NO_THROW(cuda::compileToCubin(source, "sm_90")) << name;
  }
}

/// The stand-ins replace the inline PTX, so this holds it to NVIDIA's headers: the order of a pair,
/// the rounding and the saturation must all give the same instruction on the same registers.
TEST(Nvrtc, TheIntrinsicsAreThoseOfNvidiasHeaders) {
  auto instructionOf = [](const std::string &expression) {
    const std::string ptx = cuda::compileToPtx(withNumerics(fmt::format(R"(
      #include "{0}/cuda_fp8.h"
      template <typename T> __device__ unsigned bits(T pair) {{ return *(unsigned *)&pair; }}
      extern "C" __global__ void kernel(unsigned *out, float low, float high) {{ *out = {1}; }})",
                                                                        CUDA_INCLUDE, expression)),
                                               "sm_90");
    std::smatch found;
    EXPECT_TRUE(std::regex_search(ptx, found, std::regex(R"((cvt\.rn\S+) %\w+, (%\w+), (%\w+);)")));
    auto parameterIn = [&](const std::string &reg) {
      std::smatch load;
      EXPECT_TRUE(std::regex_search(ptx, load, std::regex(reg + R"(, \[(kernel_param_\d)\])")));
      return load.str(1);
    };
    return std::tuple(found.str(1), parameterIn(found[2]), parameterIn(found[3]));
  };
  for (const auto &[ours, theirs] :
       {std::pair{"E4M3", "__nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3)"},
        {"E5M2", "__nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E5M2)"},
        {"BF16", "bits(__floats2bfloat162_rn(low, high))"},
        {"F16", "bits(__floats2half2_rn(low, high))"}})
    EXPECT_EQ(instructionOf(fmt::format("f8c::pack{}(low, high)", ours)), instructionOf(theirs));
}

// The artifact's cubin came from named headers, and its stored source is compiled without any.
TEST(Nvrtc, GivesTheSameCubinEveryTime) {
  for (const char *architecture : {"sm_90", "sm_100"}) {
    const Module module = compile(ModelText{linearText(17, 10, "delayed")}, {architecture});
    const CompiledPlan &target = artifactOf(module).targets.at(0);
    // Each comment gets past the cache.
    for (const char *comment : {"// once", "// twice"})
      EXPECT_TRUE(cuda::compileToCubin({target.source + comment}, architecture) ==
                  std::string(target.code.begin(), target.code.end()))
          << architecture;
  }
}

TEST(Nvrtc, AnArtifactHoldsACubinAndItsSource) {
  const Module module = compile(ModelText{linearText(16, 16)}, {"sm_90"});
  const CompiledPlan &target = artifactOf(module).targets.at(0);
  const std::string cubin(target.code.begin(), target.code.end());
  EXPECT_THAT(cubin, testing::StartsWith("\177ELF"));
  EXPECT_THAT(target.plan.kernels, testing::Not(testing::IsEmpty()));
  for (const auto &kernel : target.plan.kernels) {
    EXPECT_THAT(cubin, testing::HasSubstr(kernel.symbol));
    EXPECT_THAT(target.source, testing::HasSubstr(kernel.symbol + "("));
  }
}

} // namespace
} // namespace f8c::test
