#pragma once

/// Converts between a plan and the FlatBuffer's objects. Only Artifact.cpp includes this.

#include "lib/io/Artifact.h"
#include "lib/io/Artifact_generated.h"

namespace f8c {

/// Throws unless the plan is valid.
CompiledPlan fromStored(const format::TargetT &stored);
std::unique_ptr<format::TargetT> toStored(const CompiledPlan &compiled);

} // namespace f8c
