#pragma once

/// Reads the tensors of quantized checkpoints, which store a weight as float8 values and a scale.

#include "lib/io/SafetensorsSet.h"

#include <set>

namespace f8c {

struct LoadedTensor {
  Shape shape;
  std::vector<std::byte> bytes;
  /// Empty, or a sentence for the user on why no scale was applied.
  std::string warning = {};
};

/// Whether `tensors` has `name`, plainly or as the `_<name>_qdata` of torchao.
bool canLoad(const SafetensorsSet &tensors, const std::string &name);

/// Loads the tensor `name` as `type`. A float8 tensor is multiplied in f32 by the scale stored
/// beside it, and then rounded. docs/files.md lists the names and shapes of scales. Throws if a
/// scale is ambiguous or cannot be applied.
///
/// `modelInputs` are the tensors that the model itself takes. A scale among them is not applied,
/// since the model will apply it.
LoadedTensor loadDequantized(SafetensorsSet &tensors, const std::string &name, DType type,
                             const std::set<std::string> &modelInputs);

/// Records in the metadata of `file` which of its tensors are scales from `f8.quantize`. Such a
/// scale was multiplied in before the cast, so a reader divides by it. A checkpoint's scale is the
/// inverse, and a reader multiplies by it.
void markQuantizeScales(Safetensors &file, const std::vector<std::string> &scales);

} // namespace f8c
