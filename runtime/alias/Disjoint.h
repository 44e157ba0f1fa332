#pragma once

#include "f8c/TensorView.h"

#include <vector>

namespace f8c::runtime {

/// Trims `gradients`, so that each element that they share is in only one of them. A view that
/// loses all of its elements becomes absent, and the order is kept. The result depends on where the
/// views of one buffer lie in it, but not on the buffers' addresses.
///
/// Throws if two views overlap in a part that is not a run of consecutive elements.
void makeDisjoint(std::vector<TensorView> &gradients);

} // namespace f8c::runtime
