#include "lib/io/Artifact.h"

#include "lib/io/StoredPlan.h"
#include "lib/plan/Verify.h"
#include "lib/support/Fail.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

namespace f8c {
namespace {

constexpr std::string_view magic = "\x89"
                                   "F8C";

/// Little-endian. The magic and version keep their place in every version.
struct Header {
  std::array<char, 4> magic;
  std::uint32_t version;
  std::uint64_t size;
  std::uint64_t checksum;
};

template <typename Element, typename Test>
bool allOf(const flatbuffers::Vector<Element> *vector, Test test) {
  return !vector || std::all_of(vector->begin(), vector->end(), test);
}

/// FlatBuffers' verifier checks the alignment of a vector's length, but not of wider elements.
bool hasAlignedVectors(const format::Artifact &artifact) {
  auto isAligned = [](const auto *wide) {
    return !wide || wide->size() == 0 || reinterpret_cast<std::uintptr_t>(wide->Data()) % 8 == 0;
  };
  auto inBuffer = [&](const format::Buffer *buffer) { return isAligned(buffer->shape()); };
  auto inStep = [&](const format::Step *step) {
    return !step->work_as_Launch() || isAligned(step->work_as_Launch()->coverage());
  };
  auto inTarget = [&](const format::Target *target) {
    return allOf(target->plan()->buffers(), inBuffer) && allOf(target->plan()->steps(), inStep);
  };
  return allOf(artifact.targets(), inTarget) &&
         (!artifact.for_reports() || hasAlignedVectors(*artifact.for_reports()));
}

} // namespace

std::string encodeArtifact(const Artifact &artifact) {
  auto store = [&](const std::vector<CompiledPlan> &targets) {
    auto stored = std::make_unique<format::ArtifactT>();
    stored->name = artifact.name;
    stored->digest = artifact.digest;
    for (const CompiledPlan &target : targets)
      stored->targets.push_back(toStored(target));
    return stored;
  };
  const std::unique_ptr<format::ArtifactT> stored = store(artifact.targets);
  if (!artifact.forReports.empty())
    stored->for_reports = store(artifact.forReports);

  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Artifact::Pack(builder, stored.get()));
  const std::string_view body(reinterpret_cast<const char *>(builder.GetBufferPointer()),
                              builder.GetSize());
  Header header{{}, artifactVersion, body.size(), XXH3_64bits(body.data(), body.size())};
  magic.copy(header.magic.data(), magic.size());
  return std::string(reinterpret_cast<const char *>(&header), sizeof header).append(body);
}

Artifact decodeArtifact(std::string_view bytes) {
  if (!magic.starts_with(bytes.substr(0, magic.size())))
    fail("it is not an f8c artifact");
  Header header;
  if (bytes.size() < sizeof header)
    fail("it is cut off inside its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version == 0 || header.version > artifactVersion)
    fail("it has format version {}, but this f8c reads up to version {}", header.version,
         artifactVersion);
  bytes.remove_prefix(sizeof header);
  if (bytes.size() != header.size)
    fail("it is cut off or damaged: expected {} bytes after the header, but got {}", header.size,
         bytes.size());
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("it is larger than the limit of 2 GiB");
  if (XXH3_64bits(bytes.data(), bytes.size()) != header.checksum)
    fail("it is damaged: the checksum does not match");

  // FlatBuffers reads in place, and the caller's bytes may have any alignment.
  const std::vector<std::uint8_t> body(bytes.begin(), bytes.end());
  // Its default of a million tables would refuse the largest models. None is under 8 bytes.
  flatbuffers::Verifier verifier(body.data(), body.size(), /*_max_depth=*/16,
                                 /*_max_tables=*/body.size() / 8);
  if (!format::VerifyArtifactBuffer(verifier) ||
      !hasAlignedVectors(*format::GetArtifact(body.data())))
    fail("it is damaged: the structure is invalid");
  const std::unique_ptr<format::ArtifactT> stored = format::UnPackArtifact(body.data());
  if (stored->targets.empty())
    fail("it is damaged: it has no target");
  Artifact artifact{.name = stored->name, .digest = stored->digest};
  auto load = [&](const format::ArtifactT &from, std::vector<CompiledPlan> &to) {
    for (const auto &target : from.targets) {
      to.push_back(fromStored(*target));
      verifySameSignature(to.back().plan, artifact.targets.front().plan);
    }
  };
  load(*stored, artifact.targets);
  if (stored->for_reports)
    load(*stored->for_reports, artifact.forReports);
  return artifact;
}

bool hasArtifactMagic(std::string_view bytes) { return bytes.starts_with(magic); }

} // namespace f8c
