/// What can be checked of CUDA with NVRTC alone.

#include "compiler/Compile.h"
#include "lib/cuda/Nvrtc.h"
#include "runtime/cuda/Support.h"
#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {
namespace {

/// `ptx` ends with the assembler's report, which it only makes along with a cubin.
void expectRegistersOnly(const std::string &ptx) {
  EXPECT_THAT(ptx, testing::HasSubstr("0 bytes stack frame, 0 bytes spill stores"));
  EXPECT_THAT(ptx, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes (stack|spill)")));
}

class Architecture : public testing::TestWithParam<int> {
protected:
  const std::string name = fmt::format("sm_{}", GetParam());
};

TEST_P(Architecture, BuildsTheRuntimesKernels) {
  expectRegistersOnly(cuda::compileToPtx(runtime::cuda::SupportKernels::source(), name));
}

TEST_P(Architecture, BuildsARandomGraph) {
  expectRegistersOnly(emit({randomGraph(GetParam())}, name, {}, "ptx"));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Architecture, testing::Values(89, 90, 100, 120));

TEST(Cuda, AnArtifactHoldsACubinAndItsSource) {
  const Module module = compileText({linearText(16, 16)}, {"sm_90"});
  const format::TargetT &target = *module.artifact().targets.at(0);
  const std::string cubin(target.code.begin(), target.code.end());
  EXPECT_THAT(cubin, testing::StartsWith("\177ELF"));
  EXPECT_THAT(target.kernels, testing::Not(testing::IsEmpty()));
  for (const auto &kernel : target.kernels) {
    EXPECT_THAT(cubin, testing::HasSubstr(kernel->symbol));
    EXPECT_THAT(target.source, testing::HasSubstr(kernel->symbol + "("));
  }
}

} // namespace
} // namespace f8c::test
