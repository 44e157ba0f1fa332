#pragma once

/// The file of scaling state. It is safetensors, with an f32 vector for each delayed cast, newest
/// entry first, and, if it was saved inside a step, `<name>.pending` with that step's amax so far.

#include "runtime/ScalingState.h"

namespace f8c::runtime {

/// Throws unless a state file can hold a history of this name.
void checkHistoryName(const std::string &name);

std::string encodeState(const ScalingState::Snapshot &histories);

/// Of the histories that a file seems to hold.
std::map<std::string, std::uint32_t> lengthsIn(std::string_view bytes);

/// Throws unless the file holds exactly the histories in `lengths`, and each at that length.
ScalingState::Snapshot decodeState(std::string_view bytes,
                                   const std::map<std::string, std::uint32_t> &lengths);

} // namespace f8c::runtime
