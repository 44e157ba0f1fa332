#include "lib/io/Dequantize.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <span>
#include <utility>

namespace f8c {
namespace {

/// The metadata key that marks a scale from `f8.quantize` is this prefix and the scale's name.
constexpr std::string_view quantizeScaleKey = "f8c.quantize_scale:";

/// A PyTorch name, split at its last dot: "fc.weight" has the module "fc." and the leaf "weight".
struct NameParts {
  explicit NameParts(const std::string &name)
      : module(name.substr(0, name.rfind('.') + 1)), leaf(name.substr(module.size())) {}

  std::string torchao(std::string_view part) const {
    return fmt::format("{}_{}_{}", module, leaf, part);
  }

  std::string module, leaf;
};

/// Returns the names under which checkpoints store the dequantization scale of `name`.
std::vector<std::string> scaleNamesOf(const std::string &name) {
  const NameParts parts(name);
  std::vector<std::string> names = {
      name + "_scale",     // compressed-tensors, FBGEMM, ModelOpt
      name + "_scale_inv", // DeepSeek-V3, and transformers' fine-grained FP8
      name + ".scale_inv",
      name + "._scale_inv",
      parts.torchao("scale"),
      parts.module + "scale_" + parts.leaf,  // ComfyUI
      parts.module + "qscale_" + parts.leaf, // Mistral
  };
  if (parts.leaf == "weight")
    names.push_back(parts.module + "scale_inv");
  return names;
}

std::string toLower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

bool mentionsAny(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

/// Whether the name `other` is derived from `name`, as "fc.weight_scale_2" and
/// "fc._weight_zero_point" are from "fc.weight".
bool extends(const std::string &other, const std::string &name) {
  return other.starts_with(name + "_") || other.starts_with(name + ".") ||
         other.starts_with(NameParts(name).torchao(""));
}

/// Whether the name `other` is derived from some tensor other than `name`. For example,
/// "w_out_scale" is a scale of "w_out" and not of "w".
bool belongsElsewhere(const SafetensorsSet &tensors, const std::string &other,
                      const std::string &name) {
  for (std::size_t end = other.find_first_of("._"); end != std::string::npos;
       end = other.find_first_of("._", end + 1))
    if (const std::string owner = other.substr(0, end);
        owner != name && !owner.starts_with(name + "_scale") && tensors.contains(owner) &&
        (owner.size() > name.size() || !extends(other, name)))
      return true;
  return false;
}

/// Throws if the module of `name` has a tensor that seems to be a part of its quantization and is
/// not in `known`. Ignoring such a tensor would give wrong values.
void refuseUnknownParts(SafetensorsSet &tensors, const std::string &name,
                        const std::vector<std::string> &known,
                        const std::set<std::string> &modelInputs) {
  const NameParts parts(name);
  for (const std::string &other : tensors.names(parts.module)) {
    const std::string rest = toLower(other.substr(parts.module.size()));
    const bool isZeroPoint = mentionsAny(rest, {"zero_point"});
    if ((!isZeroPoint && !mentionsAny(rest, {"scale", "scaling"})) || modelInputs.contains(other) ||
        std::ranges::count(known, other) > 0 || belongsElsewhere(tensors, other, name))
      continue;
    // The scales of activations and of the KV cache lie beside the weights, and do not affect them.
    const bool isOfActivations =
        mentionsAny(rest, {".", "input", "output", "activation", "act_", "_act", "kv_", "k_scale",
                           "v_scale", "q_scale"});
    if (!extends(other, name) && (isOfActivations || (!known.empty() && !isZeroPoint)))
      continue;
    if (!isZeroPoint)
      fail("'{}' seems to be a scale of it, but f8c cannot tell how that applies. Store one scale "
           "that multiplies the float8 values, under the name '{}_scale'",
           other, name);
    if (tensors.at(other).tensor.bytes.find_first_not_of('\0') != std::string_view::npos)
      fail("it has the zero point '{}', which f8c cannot apply. Store it in bf16", other);
  }
}

/// Returns the name of the scale that `markQuantizeScales` marked in a file from `f8c run`, if
/// there is one. Throws if the file has several float8 tensors or marked scales.
std::optional<std::string> findQuantizeScale(const Safetensors &file, const std::string &name) {
  std::vector<std::string> scales;
  for (const auto &[key, value] : file.metadata)
    if (key.starts_with(quantizeScaleKey))
      scales.push_back(key.substr(quantizeScaleKey.size()));
  if (scales.empty())
    return std::nullopt;
  auto isFloat8Entry = [](const auto &entry) { return entry.second.isFloat8(); };
  if (scales.size() > 1 || std::ranges::count_if(file.tensors, isFloat8Entry) > 1)
    fail("the file has several results of f8.quantize, and does not say which scale is this one's. "
         "Return that scale with f8.name = \"{}_scale\"",
         name);
  return scales.front();
}

std::optional<std::string> findScale(SafetensorsSet &tensors, const std::string &name,
                                     const Safetensors &file,
                                     const std::set<std::string> &modelInputs) {
  std::vector<std::string> found = scaleNamesOf(name);
  std::erase_if(found, [&](const std::string &scale) { return !tensors.contains(scale); });
  // DeepSeek's own code calls its grid "scale". Elsewhere a scalar of that name divides.
  const NameParts parts(name);
  if (const std::string grid = parts.module + "scale"; found.empty() && parts.leaf == "weight" &&
                                                       tensors.contains(grid) &&
                                                       tensors.at(grid).tensor.sizes.size() == 2)
    found.push_back(grid);
  if (found.empty())
    if (const std::optional<std::string> scale = findQuantizeScale(file, name))
      found.push_back(*scale);
  if (found.size() > 1)
    fail("both '{}' and '{}' could be its scale. Remove one", found[0], found[1]);
  refuseUnknownParts(tensors, name, found, modelInputs);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::vector<float> toFloats(const StoredTensor &tensor) {
  const std::vector<std::byte> bytes = tensor.convertTo(DType::F32);
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<std::byte *>(values.data()));
  return values;
}

/// Decodes and validates a tensor of scales. Checkpoints that predate safetensors' e8m0 type store
/// those exponents as U8.
std::vector<float> readScales(const StoredTensor &scale, bool divides) {
  std::vector<float> values;
  if (scale.dtype == "F8_E8M0" || scale.dtype == "U8") {
    if (std::cmp_not_equal(scale.bytes.size(), scale.shape().elements()))
      fail("expected {} bytes, but got {}", scale.shape().elements(), scale.bytes.size());
    for (const unsigned char exponent : scale.bytes)
      values.push_back(exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127));
  } else {
    values = toFloats(scale);
  }
  for (const float value : values)
    if (!std::isfinite(value) || value < 0 || (divides && value == 0))
      fail("expected positive finite values, but got {}", value);
  return values;
}

/// The mapping from a tensor's elements to a grid of scales. Both are extended to at least two
/// dimensions.
struct BlockGrid {
  /// Throws unless `scale` has the shape of a known granularity.
  BlockGrid(const Shape &tensor, const Shape &scale);

  /// Returns the index of the first scale of `row`, which is flattened over all dimensions but the
  /// last.
  std::int64_t firstOf(std::int64_t row) const {
    std::int64_t position = 0, stride = counts.back();
    for (std::size_t axis = sizes.size() - 1; axis-- > 0;) {
      position += row % sizes[axis] / blocks[axis] * stride;
      row /= sizes[axis];
      stride *= counts[axis];
    }
    return position;
  }

  /// For each dimension: the elements, the scales, and the elements that share one scale.
  std::vector<std::int64_t> sizes, counts, blocks;
};

BlockGrid::BlockGrid(const Shape &tensor, const Shape &scale)
    : sizes(tensor.begin(), tensor.end()), counts(scale.begin(), scale.end()) {
  if (scale.elements() == 1)
    counts.clear();
  // A vector has one scale for each row, unless its length matches only the number of columns.
  if (sizes.size() == 2 && counts.size() == 1 && counts[0] != sizes[0] && counts[0] == sizes[1])
    counts.insert(counts.begin(), 1);
  counts.resize(std::max(counts.size(), sizes.size()), 1);
  while (sizes.size() < 2) {
    sizes.insert(sizes.begin(), 1);
    counts.insert(counts.begin(), 1);
  }

  // Blocks that give the same grid also give each element the same scale, so any match will do.
  constexpr std::int64_t all = maxElements;
  constexpr auto knownBlocks = std::to_array<std::array<std::int64_t, 2>>({{all, all},
                                                                           {1, all},
                                                                           {all, 1},
                                                                           {128, 128},
                                                                           {1, 128},
                                                                           {128, 1},
                                                                           {64, 64},
                                                                           {1, 64},
                                                                           {32, 32},
                                                                           {1, 32},
                                                                           {32, 1}});
  for (const auto &[rows, columns] : knownBlocks) {
    blocks.clear();
    for (std::size_t axis = 0; axis + 2 < sizes.size(); ++axis)
      blocks.push_back(counts[axis] == 1 ? all : 1);
    blocks.insert(blocks.end(), {rows, columns});
    std::vector<std::int64_t> expected(sizes.size());
    std::ranges::transform(sizes, blocks, expected.begin(), ceilDiv);
    if (expected == counts)
      return;
  }
  fail("its shape {} does not fit {}. Expected one scale, one for each row or column, or a plain "
       "grid for blocks of 128, 64 or 32",
       toString(scale), toString(tensor));
}

void applyScale(std::vector<float> &values, const Shape &shape, const StoredTensor &scale,
                bool divides) {
  if (values.empty())
    return;
  const BlockGrid grid(shape, scale.shape());
  const std::vector<float> scales = readScales(scale, divides);
  const std::int64_t columns = grid.sizes.back(), width = grid.blocks.back();
  for (std::int64_t row = 0; row < std::ssize(values) / columns; ++row) {
    const float *factor = &scales[grid.firstOf(row)];
    for (std::int64_t first = 0; first < columns; first += width, ++factor)
      for (float &value :
           std::span(&values[(row * columns) + first], std::min(width, columns - first)))
        value = divides ? value / *factor : value * *factor;
  }
}

LoadedTensor loadEntry(SafetensorsSet &tensors, const SafetensorsSet::Entry &entry,
                       const std::string &name, DType type,
                       const std::set<std::string> &modelInputs) {
  const StoredTensor &stored = entry.tensor;
  auto unscaled = [&](std::string warning) {
    return LoadedTensor{stored.shape(), stored.convertTo(type), std::move(warning)};
  };
  if (!stored.isFloat8()) {
    for (const std::string &scale : scaleNamesOf(name))
      if (tensors.contains(scale) && !modelInputs.contains(scale))
        return unscaled(fmt::format("'{}' is {} and not float8, so '{}' is not applied to it", name,
                                    stored.dtype, scale));
    return unscaled("");
  }
  const std::optional<std::string> scaleName = findScale(tensors, name, entry.file, modelInputs);
  if (!scaleName)
    return unscaled(fmt::format(
        "'{0}' is float8 with no scale such as '{0}_scale', so its values are used as they are",
        name));
  if (modelInputs.contains(*scaleName))
    return unscaled(fmt::format("'{}' is not scaled by '{}', because the model takes that itself",
                                name, *scaleName));

  const SafetensorsSet::Entry scale = tensors.at(*scaleName);
  std::vector<float> values = toFloats(stored);
  try {
    applyScale(values, stored.shape(), scale.tensor,
               scale.file.metadata.contains(std::string(quantizeScaleKey) + *scaleName));
  } catch (const Error &error) {
    fail("cannot apply the scale '{}': {}", *scaleName, error.what());
  }
  LoadedTensor loaded{stored.shape(), std::vector<std::byte>(values.size() * sizeOf(type))};
  narrow(type, values.data(), loaded.bytes.data(), values.size());
  return loaded;
}

/// Returns `load` of the entry of `name`, plain or torchao's. Its errors get the tensor and file.
template <typename Load>
LoadedTensor withEntry(SafetensorsSet &tensors, const std::string &name, Load load) {
  const std::string quantized = NameParts(name).torchao("qdata");
  if (tensors.contains(name) && tensors.contains(quantized))
    fail("both '{}' and torchao's '{}' could be that tensor. Remove one", name, quantized);
  const SafetensorsSet::Entry entry = tensors.at(tensors.contains(quantized) ? quantized : name);
  try {
    return load(entry);
  } catch (const Error &error) {
    fail("cannot read '{}' from '{}': {}", name, entry.path.string(), error.what());
  }
}

/// Returns `scale` in the shape and the sense in which the model takes it.
LoadedTensor convertScales(const StoredTensor &scale, bool divides, const ScaleInput &input,
                           const Shape &codes) {
  Shape shape = input.shape;
  for (std::size_t axis = 0; axis < std::min(shape.rank(), codes.rank()); ++axis)
    shape[axis] = shape[axis] == Shape::dynamic ? codes[axis] : shape[axis];
  if (shape != scale.shape() &&
      BlockGrid(codes, scale.shape()).counts != BlockGrid(codes, shape).counts)
    fail("its shape is {}, and the model's '{}' is {}. Give the model the checkpoint's granularity",
         toString(scale.shape()), input.name, toString(shape));
  std::vector<float> values = readScales(scale, divides);
  for (float &value : values) {
    value = divides ? 1 / value : value;
    if (int exponent = 0; input.powersOfTwo && std::frexp(value, &exponent) != 0.5F)
      fail("{} is no power of two. Remove power_of_two from the model's f8.dequantize", value);
  }
  const std::span bytes = std::as_bytes(std::span(values));
  return {shape, {bytes.begin(), bytes.end()}};
}

} // namespace

bool canLoad(const SafetensorsSet &tensors, const std::string &name) {
  return tensors.contains(name) || tensors.contains(NameParts(name).torchao("qdata"));
}

LoadedTensor loadDequantized(SafetensorsSet &tensors, const std::string &name, DType type,
                             const std::set<std::string> &modelInputs) {
  return withEntry(tensors, name, [&](const SafetensorsSet::Entry &entry) {
    return loadEntry(tensors, entry, name, type, modelInputs);
  });
}

LoadedTensor loadCodes(SafetensorsSet &tensors, const std::string &name, DType type,
                       bool takesScale, const std::set<std::string> &modelInputs) {
  return withEntry(tensors, name, [&](const SafetensorsSet::Entry &entry) {
    const StoredTensor &stored = entry.tensor;
    if (const std::string wanted = StoredTensor::of(type, {}, {}).dtype; stored.dtype != wanted)
      fail("the model takes it as {}, which is never rounded again, but it is {}. Give the model "
           "the checkpoint's type",
           wanted, stored.dtype);
    LoadedTensor loaded{stored.shape(), stored.convertTo(type)};
    for (const std::string &scale : scaleNamesOf(name))
      if (!takesScale && tensors.contains(scale) && !modelInputs.contains(scale))
        loaded.warning =
            fmt::format("the model takes '{}' as float8, so '{}' is not applied", name, scale);
    return loaded;
  });
}

LoadedTensor loadScales(SafetensorsSet &tensors, const ScaleInput &input,
                        const std::set<std::string> &modelInputs) {
  return withEntry(tensors, input.codes, [&](const SafetensorsSet::Entry &entry) {
    std::optional<std::string> name = input.name;
    if (tensors.contains(input.name))
      refuseUnknownParts(tensors, input.codes, {input.name}, modelInputs);
    else
      name = findScale(tensors, input.codes, entry.file, modelInputs);
    if (!name)
      fail("the model needs its scale '{}', which the inputs do not hold", input.name);
    const SafetensorsSet::Entry scale = tensors.at(*name);
    try {
      return convertScales(scale.tensor,
                           scale.file.metadata.contains(std::string(quantizeScaleKey) + *name),
                           input, entry.tensor.shape());
    } catch (const Error &error) {
      fail("cannot use the scale '{}': {}", *name, error.what());
    }
  });
}

void markQuantizeScales(Safetensors &file, const std::vector<std::string> &scales) {
  for (const std::string &scale : scales)
    file.metadata[std::string(quantizeScaleKey) + scale] = "divide";
}

} // namespace f8c
