#pragma once

/// The GEMMs of the preset recipes, for trying a GPU before any model is loaded.

#include "lib/target/GemmShape.h"

#include <array>
#include <vector>

namespace f8c::runtime::cuda {

struct PresetGemms {
  std::string_view name;
  /// A linear layer's forward GEMM without a bias and with one, and the GEMMs of its two gradients.
  /// All sizes are 1, which stands for any size that is not a multiple of 128.
  std::array<GemmShape, 4> shapes;
};

/// Returns the presets' GEMMs, with the scale layouts and padding that the compiler chooses for a
/// compute capability such as 90.
std::vector<PresetGemms> presetGemmsOn(int capability);

} // namespace f8c::runtime::cuda
