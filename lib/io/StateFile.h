#pragma once

/// The file of scaling state. It is safetensors, with an f32 vector for each delayed cast, newest
/// entry first. A file that was saved inside a training step also has `<name>.pending`, with the
/// amax recorded in that step so far.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace f8c {

/// An amax history on the host. Each amax is the bits of an f32.
struct SavedHistory {
  std::vector<std::uint32_t> newestFirst;
  std::optional<std::uint32_t> record = {};
};
using SavedHistories = std::map<std::string, SavedHistory>;

/// Throws unless a state file can hold a history of this name.
void checkHistoryName(const std::string &name);

std::string encodeState(const SavedHistories &histories);

/// Returns the name and length of each history that a file seems to hold.
std::map<std::string, std::uint32_t> lengthsIn(std::string_view bytes);

/// Throws unless the file holds exactly the histories in `lengths`, and each at that length.
SavedHistories decodeState(std::string_view bytes,
                           const std::map<std::string, std::uint32_t> &lengths);

} // namespace f8c
