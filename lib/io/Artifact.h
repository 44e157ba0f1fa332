#pragma once

/// The files that f8c reads and writes: artifacts, safetensors checkpoints and scaling state.
///
/// Every reader takes its input as untrusted, and throws an error that says what is wrong with it.
/// A `.f8c` artifact is a header, then the FlatBuffer that Artifact.fbs describes. Only this
/// folder sees the FlatBuffer; all other code works on the structs here.

#include "lib/plan/Plan.h"

#include <memory>
#include <string_view>

namespace f8c {

constexpr std::uint32_t artifactVersion = 2;

/// A plan, and the code of its kernels.
struct CompiledPlan {
  /// As it was stored, such as "sm_90". A later f8c may write a name that this one does not know.
  std::string targetName;
  Plan plan;
  /// A cubin or a shared object.
  std::string code = {};
  /// CUDA source, for GPUs that the cubin does not run on.
  std::string source = {};
};

struct Artifact {
  /// The name of the model's function.
  std::string name;
  /// A hash of the model's ops and recipes, by which ranks tell whether they have the same one.
  std::uint64_t digest = 0;
  std::vector<CompiledPlan> targets = {};
  /// The same model with every value in memory, for the numerics report; or empty. All plans of an
  /// artifact give the same numbers to the buffers that are not temporaries.
  std::vector<CompiledPlan> forReports = {};
};

std::string encodeArtifact(const Artifact &artifact);
/// Checks the version, size, checksum and every index, and links the plans.
Artifact decodeArtifact(std::string_view bytes);

/// Whether `bytes` begin as those of an artifact do.
bool hasArtifactMagic(std::string_view bytes);

} // namespace f8c
