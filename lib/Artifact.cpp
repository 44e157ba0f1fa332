#include "lib/Artifact.h"

#include "lib/Fail.h"
#include "lib/Files.h"
#include "lib/Plan.h"

#include <xxhash.h>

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

} // namespace

std::string encodeArtifact(const format::ArtifactT &artifact) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Artifact::Pack(builder, &artifact));
  const std::string_view body(reinterpret_cast<const char *>(builder.GetBufferPointer()),
                              builder.GetSize());
  Header header{{}, artifactVersion, body.size(), XXH3_64bits(body.data(), body.size())};
  magic.copy(header.magic.data(), magic.size());
  return std::string(reinterpret_cast<const char *>(&header), sizeof header).append(body);
}

std::unique_ptr<format::ArtifactT> decodeArtifact(std::string_view bytes) {
  if (!bytes.starts_with(magic))
    fail("it is not an f8c artifact");
  Header header;
  if (bytes.size() < sizeof header)
    fail("it is cut off inside its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version == 0 || header.version > artifactVersion)
    fail("it has format version {}, but this f8c reads up to version {}", header.version,
         artifactVersion);
  const std::string_view body = bytes.substr(sizeof header);
  if (body.size() != header.size)
    fail("it is cut off or damaged: expected {} bytes after the header, but got {}", header.size,
         body.size());
  if (body.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("it is larger than the limit of 2 GiB");
  if (XXH3_64bits(body.data(), body.size()) != header.checksum)
    fail("it is damaged: the checksum does not match");

  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t *>(body.data()), body.size());
  if (!format::VerifyArtifactBuffer(verifier))
    fail("it is damaged: the structure is invalid");
  std::unique_ptr<format::ArtifactT> artifact = format::UnPackArtifact(body.data());
  if (artifact->targets.empty())
    fail("it is damaged: it has no target");
  for (const auto &target : artifact->targets)
    verifyTarget(*target);
  if (artifact->for_reports)
    for (const auto &target : artifact->for_reports->targets) {
      verifyTarget(*target);
      verifySameSignature(*target->plan, *artifact->targets.front()->plan);
    }
  return artifact;
}

bool isArtifact(const std::filesystem::path &path) {
  std::error_code ignored;
  return path.extension() == ".f8c" || (std::filesystem::is_regular_file(path, ignored) &&
                                        MappedFile(path).bytes().starts_with(magic));
}

} // namespace f8c
