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

/// Loads the tensor `name` as it is. Throws unless it has the float8 type `type`. If the model does
/// not `takeScale`, warns of a scale beside the tensor that is not among `modelInputs`.
LoadedTensor loadCodes(SafetensorsSet &tensors, const std::string &name, DType type,
                       bool takesScale, const std::set<std::string> &modelInputs);

/// How a model takes the scales that multiply one of its float8 tensors.
struct ScaleInput {
  /// The model's names for the scales, and for the float8 tensor.
  std::string name, codes;
  /// A dynamic size stands for that of the float8 tensor.
  Shape shape;
  bool powersOfTwo;
};

/// Loads those scales as f32, from under the model's name or else any that `loadDequantized` knows.
/// Throws if there are none, if they have another granularity, or if one is invalid.
LoadedTensor loadScales(SafetensorsSet &tensors, const ScaleInput &input,
                        const std::set<std::string> &modelInputs);

/// Records in the metadata of `file` which of its tensors are scales from `f8.quantize`. Such a
/// scale was multiplied in before the cast, so a reader divides by it. A checkpoint's scale is the
/// inverse, and a reader multiplies by it.
void markQuantizeScales(Safetensors &file, const std::vector<std::string> &scales);

} // namespace f8c
