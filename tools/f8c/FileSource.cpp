#include "tools/f8c/FileSource.h"

#include "lib/io/Artifact.h"
#include "lib/numerics/NumberFormat.h"
#include "lib/plan/StoredInputs.h"
#include "lib/support/Fail.h"
#include "lib/support/Internal.h"

#include "llvm/ADT/StringExtras.h"

#include <algorithm>

namespace f8c::cli {
namespace {

/// Returns `name` in lowercase and without punctuation: "Y_grad" and "y.grad" are both "ygrad".
std::string lettersOf(llvm::StringRef name) {
  std::string letters = name.lower();
  std::erase_if(letters, [](char c) { return llvm::isPunct(c) || llvm::isSpace(c); });
  return letters;
}

/// Whether `name` is one of the ways in which people write the gradient of `result`.
bool spellsGradientOf(const std::string &name, const std::string &result) {
  const std::string letters = lettersOf(name), own = lettersOf(result);
  for (const std::string word : {"grad", "grads", "gradient", "d"})
    if (letters == word + own || (word != "d" && letters == own + word))
      return true;
  // A typing error, as in "y.gard" or "y.grd".
  llvm::StringRef rest = name;
  const llvm::StringRef grad = "grad";
  return rest.consume_front(result + ".") &&
         (std::ranges::is_permutation(rest, grad) || rest.edit_distance(grad) <= 1);
}

} // namespace

FileSource::FileSource(SafetensorsSet given, const Module &module) : tensors(std::move(given)) {
  for (const auto *infos : {&module.arguments(), &module.parameters()})
    for (const TensorInfo &info : *infos)
      modelInputs.insert(info.name);
  modelTensors = modelInputs;
  for (const TensorInfo &info : module.results()) {
    modelInputs.insert(info.name + ".grad");
    modelTensors.insert(info.name);
  }
  for (std::size_t result = 0; result < module.results().size(); ++result)
    refuseMisnamedGradient(module, result);
  findScales(module);
}

void FileSource::findScales(const Module &module) {
  const Plan &plan = artifactOf(module).targets.front().plan;
  const Dims unknown(plan.dimCount, Shape::dynamic);
  for (const StoredInput &input : findStoredInputs(plan)) {
    const Buffer &scale = plan.buffers[input.scales], &codes = plan.buffers[input.codes];
    if (input.isComputed)
      continue;
    scaled.insert(codes.name);
    const ScaleInput first{.name = scale.name,
                           .codes = codes.name,
                           .shape = scale.shapeAt(unknown),
                           .powersOfTwo = false};
    scales.try_emplace(scale.name, first).first->second.powersOfTwo |= input.powersOfTwo;
  }
}

void FileSource::refuseMisnamedGradient(const Module &module, std::size_t result) {
  const std::string &name = module.results()[result].name;
  if (canLoad(tensors, name + ".grad"))
    return;
  for (const std::string &other : tensors.names())
    if (!modelInputs.contains(other) && !modelTensors.contains(other) &&
        (spellsGradientOf(other, name) ||
         (isStrayGradient(other) && fitsResult(other, module, result))))
      fail("the inputs hold '{0}', which the model does not take. If that is the gradient of the "
           "result '{1}', name it '{1}.grad'; otherwise remove it",
           other, name);
}

bool FileSource::isStrayGradient(const std::string &name) const {
  if (llvm::is_contained({"dy", "dout", "doutput"}, lettersOf(name)))
    return true;
  const std::size_t word = llvm::StringRef(name).find_insensitive("grad");
  if (word == std::string::npos)
    return false;
  const std::string owner =
      llvm::StringRef(name.substr(0, word) + name.substr(word + 4)).trim("._-/").str();
  return !modelTensors.contains(owner) && !tensors.contains(owner);
}

bool FileSource::fitsResult(const std::string &name, const Module &module, std::size_t result) {
  std::vector<Shape> shapes;
  for (const TensorInfo &argument : module.arguments()) {
    if (!tensors.contains(argument.name))
      return false;
    shapes.push_back(tensors.at(argument.name).tensor.shape());
  }
  return std::ranges::equal(tensors.at(name).tensor.sizes, module.resultShapes(shapes)[result]);
}

bool FileSource::has(const std::string &name) const { return canLoad(tensors, name); }

LoadedTensor FileSource::load(const std::string &name, DType dtype) {
  if (const auto scale = scales.find(name); scale != scales.end() && has(scale->second.codes))
    return loadScales(tensors, scale->second, modelInputs);
  if (!has(name)) {
    const std::vector<std::string> names = tensors.names();
    const auto near = std::ranges::find_if(names, [&](llvm::StringRef other) {
      return lettersOf(other) == lettersOf(name) || other.ends_with("." + name);
    });
    fail("the model needs a tensor '{}', which the inputs do not hold{}", name,
         near == names.end() ? ""
                             : fmt::format(". Names must match in full; they hold '{}'", *near));
  }
  return isFloat8(dtype) ? loadCodes(tensors, name, dtype, scaled.contains(name), modelInputs)
                         : loadDequantized(tensors, name, dtype, modelInputs);
}

Tensor FileSource::get(const Device &device, const std::string &name, DType dtype, const Shape &) {
  const LoadedTensor loaded = load(name, dtype);
  if (!loaded.warning.empty())
    warned.push_back(loaded.warning);
  Tensor tensor(device, dtype, loaded.shape);
  tensor.writeBytes(loaded.bytes);
  return tensor;
}

} // namespace f8c::cli
