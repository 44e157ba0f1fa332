#pragma once

#include "lib/cuda/Nvrtc.h"

namespace f8c::test {

/// Returns a source that includes lib/cuda/device/Numerics.cuh, and continues with `text`.
inline cuda::Source withNumerics(const std::string &text) {
  cuda::Source source = {
#include "test/support/Numerics.inc"
  };
  source.text += text;
  return source;
}

} // namespace f8c::test
