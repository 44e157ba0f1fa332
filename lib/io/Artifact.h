#pragma once

/// The `.f8c` container: a header, then the FlatBuffer that Artifact.fbs describes.

#include "lib/io/Artifact_generated.h"

#include <string_view>

namespace f8c {

constexpr std::uint32_t artifactVersion = 2;

std::string encodeArtifact(const format::ArtifactT &artifact);

/// Checks the version, size, checksum and every index. Throws an error that says which is wrong.
std::unique_ptr<format::ArtifactT> decodeArtifact(std::string_view bytes);

/// Whether `bytes` begin as those of an artifact do.
bool hasArtifactMagic(std::string_view bytes);

} // namespace f8c
