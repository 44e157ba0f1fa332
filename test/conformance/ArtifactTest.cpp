#include "lib/io/Artifact.h"
#include "lib/io/Artifact_generated.h"
#include "lib/plan/StepReport.h"
#include "lib/support/Files.h"
#include "lib/support/Internal.h"
#include "test/support/Model.h"

#include <xxhash.h>

#include <span>

namespace f8c::test {
namespace {

std::string smallArtifact() { return compileForDevice(linearText(3, 2)).toBytes(); }

auto decoding(const std::string &bytes) {
  return [=] { decodeArtifact(bytes); };
}

TEST(Artifact, ALoadedModuleGivesTheSameBits) {
  Model compiled(linearText(17, 10, "delayed"));
  const std::filesystem::path path = scratchFolder() / "linear.f8c";
  compiled.module.save(path);
  Model loaded(Module::load(path));
  for (unsigned seed : {0, 1})
    EXPECT_TRUE(sameBits(loaded.step(linearInputs(9, 17, 10, seed)),
                         compiled.step(linearInputs(9, 17, 10, seed))));
}

void expectItStillRuns(const std::filesystem::path &artifact, const std::string &source) {
  Model stored(Module::load(artifact)), fresh(source);
  for (unsigned seed : {0, 1})
    EXPECT_TRUE(sameBits(stored.step(linearInputs(130, 40, 10, seed)),
                         fresh.step(linearInputs(130, 40, 10, seed))));
  EXPECT_TRUE(sameBits(stored.state(), fresh.state()));
}

// Its code has the delayed scaling of its time, which trusts the history.
TEST(Artifact, Version1StillRuns) {
  std::string source = readFile("data/artifact-v1.mlir", SIZE_MAX);
  expectItStillRuns("data/artifact-v1.f8c",
                    source.insert(source.find("history"), "recast = false, "));
}

TEST(Artifact, Version2StillRuns) {
  expectItStillRuns("data/artifact-v2.f8c", readFile("data/artifact-v2.mlir", SIZE_MAX));
}

TEST(Artifact, DamageIsNamed) {
  const std::string whole = smallArtifact();
  EXPECT_THAT(decoding("func.func"), failsWith("not an f8c artifact"));
  for (std::size_t size : {std::size_t{0}, std::size_t{5}, std::size_t{24}, whole.size() - 1})
    EXPECT_THAT(decoding(whole.substr(0, size)), failsWith("cut off"));
  std::string flipped = whole, newer = whole;
  flipped[whole.size() / 2] ^= 1;
  newer[4] = 3;
  EXPECT_THAT(decoding(flipped), failsWith("checksum"));
  EXPECT_THAT(decoding(newer), failsWith("version 3, but this f8c reads up to version 2"));
}

TEST(Artifact, OnePastTheLimitIsNotRead) {
  std::string header = smallArtifact().substr(0, 24);
  const std::uint64_t size = std::uint64_t{1} << 31;
  std::memcpy(&header[8], &size, sizeof size);
  const std::filesystem::path path = scratchFolder() / "large.f8c";
  writeFile(path, {header});
  std::filesystem::resize_file(path, header.size() + size);
  EXPECT_THAT([&] { Module::load(path); }, failsWith("larger than the limit of 2 GiB"));
}

TEST(Artifact, ItsBytesMayHaveAnyAlignment) {
  const std::string whole = smallArtifact(), shifted = " " + whole;
  EXPECT_TRUE(Module::fromBytes(std::string_view(shifted).substr(1)).toBytes() == whole);
}

TEST(Artifact, IndicesAreCheckedBehindTheChecksum) {
  auto changed = [](const std::function<void(Plan &)> &change) {
    Artifact artifact = decodeArtifact(smallArtifact());
    change(artifact.targets[0].plan);
    return decoding(encodeArtifact(artifact));
  };
  auto firstPart = [](Plan &plan) -> StepPart & {
    return std::get<Dispatch>(plan.steps[0].work).parts[0];
  };
  EXPECT_THAT(changed([&](Plan &plan) { firstPart(plan).writes[0].buffer = 999; }),
              failsWith("buffer index"));
  EXPECT_THAT(changed([&](Plan &plan) { firstPart(plan).writes[0].sources = {999}; }),
              failsWith("invalid launch"));
  EXPECT_THAT(changed([](Plan &plan) { plan.kernels.clear(); }), failsWith("kernel index"));
  EXPECT_THAT(changed([](Plan &plan) { plan.dimCount = 0; }), failsWith("dimension"));
  EXPECT_THAT(changed([](Plan &plan) { plan.buffers[0].padding = 0; }), failsWith("padding"));
  EXPECT_THAT(changed([](Plan &plan) { plan.buffers[0].role = Role::Null; }), failsWith("buffer"));
  EXPECT_THAT(changed([](Plan &plan) { plan.steps[0].phase = Phase::Update; }), failsWith("phase"));

  auto changedGemms = [&](const std::function<void(Gemm &)> &change) {
    return changed([&](Plan &plan) {
      for (Step &step : plan.steps)
        if (auto *gemm = std::get_if<Gemm>(&step.work))
          change(*gemm);
    });
  };
  for (const ScaleLayout &layout : {ScaleLayout{.depth = 128}, ScaleLayout{.padding = INT64_MIN}})
    EXPECT_THAT(changedGemms([&](Gemm &gemm) { gemm.lhs.layout = layout; }),
                failsWith("grid of scales"));
  EXPECT_THAT(changedGemms([](Gemm &gemm) { gemm.rhs.inverseScales.reset(); }),
              failsWith("invalid GEMM"));
  EXPECT_THAT(changedGemms([](Gemm &gemm) { gemm.rhs.matrix = 999; }), failsWith("buffer index"));
}

TEST(Artifact, AReleasedOneIsWrittenAgainWithTheSamePlans) {
  for (const char *path : {"data/artifact-v1.f8c", "data/artifact-v2.f8c"}) {
    const Module stored = Module::load(path), again = Module::fromBytes(stored.toBytes());
    ASSERT_EQ(artifactOf(again).targets.size(), artifactOf(stored).targets.size());
    for (std::size_t i = 0; const CompiledPlan &before : artifactOf(stored).targets) {
      const CompiledPlan &after = artifactOf(again).targets[i++];
      const Dims dims = before.plan.dimsForTokens(130);
      EXPECT_EQ(toString(after.plan, dims), toString(before.plan, dims));
      EXPECT_TRUE(after.code == before.code && after.source == before.source);
    }
  }
}

TEST(Artifact, ItsTargetsHaveOneSignature) {
  Artifact artifact = decodeArtifact(smallArtifact());
  artifact.targets.push_back(artifact.targets[0]);
  artifact.targets[1].plan.buffers[0].name = "other";
  EXPECT_THAT(decoding(encodeArtifact(artifact)), failsWith("signature"));
}

TEST(Artifact, TooManyTilesAreAnErrorAndNoOverflow) {
  const StepPart part{.tileRows = 1, .strips = 1 << 30};
  EXPECT_THAT([&] { countTiles(part, std::int64_t{1} << 40); }, failsWith("limit of 2^40"));
}

TEST(Artifact, AMisalignedVectorIsRefused) {
  std::string bytes = smallArtifact();
  const std::span body = std::span(bytes).subspan(24);
  const auto *buffer =
      format::GetArtifact(body.data())->targets()->Get(0)->plan()->buffers()->Get(0);
  // The field is made to point 4 bytes further, at a vector with one element.
  auto *field = const_cast<std::uint8_t *>(
      reinterpret_cast<const flatbuffers::Table *>(buffer)->GetAddressOf(format::Buffer::VT_SHAPE));
  const std::uint32_t offset = flatbuffers::ReadScalar<std::uint32_t>(field) + 4;
  flatbuffers::WriteScalar(field, offset);
  flatbuffers::WriteScalar(field + offset, std::uint32_t{1});
  const std::uint64_t checksum = XXH3_64bits(body.data(), body.size());
  std::memcpy(&bytes[16], &checksum, sizeof checksum);
  EXPECT_THAT(decoding(bytes), failsWith("the structure is invalid"));
}

TEST(Artifact, AnotherDevicesCodeIsRefused) {
  Artifact artifact = decodeArtifact(smallArtifact());
  artifact.targets[0].targetName = "cpu-sve";
  artifact.targets[0].source.clear();
  Model model{Module::fromBytes(encodeArtifact(artifact))};
  EXPECT_THAT([&] { model.infer(linearInputs(1, 3, 2)); },
              failsWith("compiled for cpu-sve, which this device cannot run"));
}

} // namespace
} // namespace f8c::test
