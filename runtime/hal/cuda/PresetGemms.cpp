#include "runtime/hal/cuda/PresetGemms.h"

namespace f8c::runtime::cuda {
namespace {

struct PresetScales {
  std::string_view name;
  ScaleLayout activation, weight;
  DType gradient = DType::F8E4M3FN;
};

std::array<PresetScales, 4> presetsOn(int capability) {
  constexpr ScaleLayout tensor;
  constexpr ScaleLayout rows = {.rows = 1, .padding = gpuPadding, .powersOfTwo = true};
  constexpr ScaleLayout vectors = {.rows = 1, .depth = 128, .padding = gpuPadding, .byDepth = true};
  constexpr ScaleLayout squares = {.rows = 128, .depth = 128, .padding = 4};
  constexpr ScaleLayout mx = {.rows = 1, .depth = 32, .tiled = true, .powersOfTwo = true};
  const bool hasMx = capability >= 100;
  return {
      {{.name = "tensorwise", .activation = tensor, .weight = tensor, .gradient = DType::F8E5M2},
       {.name = "rowwise", .activation = rows, .weight = rows},
       {.name = "blockwise", .activation = hasMx ? mx : vectors, .weight = hasMx ? mx : squares},
       {.name = "mxfp8", .activation = mx, .weight = mx}}};
}

std::array<GemmShape, 4> gemmsOf(const PresetScales &preset, int capability) {
  const GemmShape forward{
      .m = 1,
      .n = 1,
      .k = 1,
      .lhs = DType::F8E4M3FN,
      .rhs = DType::F8E4M3FN,
      .result = DType::BF16,
      .lhsScales = preset.activation,
      .rhsScales = preset.weight,
      .padding = preset.weight.hasBlocks() || capability >= 100 ? gpuBlockPadding : gpuPadding};
  GemmShape biased = forward, gradInput = forward, gradWeight = forward;
  biased.bias = true;
  gradInput.lhs = gradWeight.lhs = preset.gradient;
  gradWeight.result = DType::F32;
  gradWeight.rhsScales = preset.activation;
  return {forward, biased, gradInput, gradWeight};
}

} // namespace

std::vector<PresetGemms> presetGemmsOn(int capability) {
  std::vector<PresetGemms> all;
  for (const PresetScales &preset : presetsOn(capability))
    all.push_back({.name = preset.name, .shapes = gemmsOf(preset, capability)});
  return all;
}

} // namespace f8c::runtime::cuda
