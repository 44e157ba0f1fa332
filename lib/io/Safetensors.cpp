#include "lib/io/Safetensors.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Nesting.h"
#include "lib/support/Shape.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace f8c {
namespace {

using Json = nlohmann::json;

/// A kind of file that is often mistaken for safetensors.
struct ForeignFormat {
  std::string_view magic, advice;
};

constexpr std::string_view fromWeb =
    "it is a web page, perhaps one that was saved in place of a download. Download the raw file";
constexpr auto foreignFormats = std::to_array<ForeignFormat>(
    {{"version https://git-lfs",
      "it is a Git LFS pointer, and the tensors were never downloaded. Run 'git lfs pull' in its "
      "repository"},
     {"PK\x03\x04",
      "it is a zip archive, as torch.save and numpy.savez write. Convert it in Python: "
      "safetensors.torch.save_file(torch.load(PATH), 'weights.safetensors'), or "
      "safetensors.numpy.save_file(dict(numpy.load(PATH)), 'weights.safetensors')"},
     {"\x93NUMPY", "it is a NumPy array. Convert it in Python: "
                   "safetensors.numpy.save_file({NAME: numpy.load(PATH)}, 'inputs.safetensors')"},
     {"\x80\x02\x8a", "it is a pickle, as an old torch.save writes. Convert it in Python: "
                      "safetensors.torch.save_file(torch.load(PATH), 'weights.safetensors')"},
     {"GGUF", "it is a GGUF file. Use the model's safetensors checkpoint"},
     {"\x1f\x8b\x08", "it is compressed with gzip. Unpack it first"},
     {"<!DOCTYPE", fromWeb},
     {"<!doctype", fromWeb},
     {"<html", fromWeb}});

const NumberFormat *findFormat(std::string_view dtype) {
  return std::ranges::find(numberFormats, dtype, &NumberFormat::safetensorsName);
}

std::string_view storedNameOf(DType type) {
  if (isInteger(type))
    return type == DType::I32 ? "I32" : "I64";
  return formatOf(type).safetensorsName;
}

/// Converts between i32 and i64. Throws if a value does not fit.
template <typename To, typename From>
std::vector<std::byte> convertIntegers(std::string_view bytes) {
  std::vector<std::byte> converted(bytes.size() / sizeof(From) * sizeof(To));
  for (std::size_t i = 0; i < bytes.size() / sizeof(From); ++i) {
    From value = 0;
    std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
    if (!std::in_range<To>(value))
      fail("expected integers of {} bits, but got {}", sizeof(To) * 8, value);
    const auto fitted = static_cast<To>(value);
    std::memcpy(&converted[i * sizeof fitted], &fitted, sizeof fitted);
  }
  return converted;
}

/// Rounds a double to f32. If a narrower rounding follows, rounds to odd, which avoids double
/// rounding.
float roundDouble(double value, bool narrowerFollows) {
  auto rounded = static_cast<float>(value);
  if (!narrowerFollows || !std::isfinite(rounded) || rounded == value)
    return rounded;
  if (std::abs(rounded) > std::abs(value))
    rounded = std::nextafter(rounded, 0.0F);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(rounded) | 1);
}

std::vector<std::int64_t> parseSizes(const Json &list, const std::string &tensor) {
  if (!list.is_array() || !std::ranges::all_of(list, [](const Json &size) {
        return size.is_number_unsigned() && size.get<std::int64_t>() >= 0;
      }))
    fail("tensor '{}' has {:.100} where a list of sizes belongs", tensor, list.dump());
  return list.get<std::vector<std::int64_t>>();
}

void parse(std::string_view file, Safetensors &contents) try {
  std::string_view bytes = file;
  std::uint64_t headerBytes = 0;
  if (bytes.size() < sizeof headerBytes)
    fail("it is cut off: it has only {} bytes", bytes.size());
  std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
  bytes.remove_prefix(sizeof headerBytes);
  if (headerBytes > bytes.size())
    fail("it is cut off or of another format: its header claims {} bytes, and {} follow",
         headerBytes, bytes.size());
  if (headerBytes > maxHeaderBytes)
    fail("its header has {} bytes, and the limit is {}", headerBytes, maxHeaderBytes);
  const std::string_view text = bytes.substr(0, headerBytes);
  if (findTooDeep(blankStringsAndComments(text)))
    fail("its header is nested deeper than the limit of {}", maxNesting);
  const Json header = Json::parse(text);
  if (!header.is_object())
    fail("its header is not a JSON object");

  const std::string_view data = bytes.substr(headerBytes);
  for (const auto &[name, entry] : header.items()) {
    if (name == metadataKey) {
      if (!entry.is_null())
        entry.get_to(contents.metadata);
      continue;
    }
    const std::vector<std::int64_t> range = parseSizes(entry.at("data_offsets"), name);
    if (range.size() != 2 || range[0] > range[1] || std::cmp_greater(range[1], data.size()))
      fail("it is cut off or damaged: tensor '{}' lies at [{}] of {} bytes", name,
           fmt::join(range, ", "), data.size());
    contents.tensors[name] = {entry.at("dtype").get<std::string>(),
                              parseSizes(entry.at("shape"), name),
                              data.substr(range[0], range[1] - range[0])};
  }
} catch (const std::exception &) {
  // Look for other formats only now, since a valid header's length can look like a short magic
  // number.
  for (const auto &[magic, advice] : foreignFormats)
    if (file.starts_with(magic))
      fail("{}", advice);
  throw;
}

/// Returns the pieces of a file, in order. The first is the header, which is stored in `head`.
std::vector<std::string_view> layOut(const Safetensors &file, std::string &head) {
  const auto &[tensors, metadata] = file;
  Json header = Json::object();
  if (!metadata.empty())
    header[metadataKey] = metadata;
  std::vector<std::string_view> parts(1);
  std::size_t offset = 0;
  // From the widest type down, which leaves every tensor aligned.
  for (const char *type : {"I64", "I32", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "U8"})
    for (const auto &[name, tensor] : tensors) {
      if (tensor.dtype != type)
        continue;
      checkTensorName(name);
      header[name] = {{"dtype", tensor.dtype},
                      {"shape", tensor.sizes},
                      {"data_offsets", {offset, offset + tensor.bytes.size()}}};
      offset += tensor.bytes.size();
      parts.push_back(tensor.bytes);
    }

  std::string text = header.dump();
  text.resize(roundUp(std::ssize(text), 8), ' ');
  const std::uint64_t headerBytes = text.size();
  head = std::string(reinterpret_cast<const char *>(&headerBytes), sizeof headerBytes) + text;
  parts[0] = head;
  return parts;
}

} // namespace

StoredTensor StoredTensor::of(DType dtype, const Shape &shape, std::string_view bytes) {
  return {std::string(storedNameOf(dtype)), {shape.begin(), shape.end()}, bytes};
}

StoredTensor StoredTensor::ofBytes(std::string_view bytes) {
  return {"U8", {std::ssize(bytes)}, bytes};
}

Shape StoredTensor::shape() const {
  Shape shape;
  for (std::int64_t size : sizes)
    shape.append(size);
  return shape;
}

bool StoredTensor::isFloat8() const {
  const NumberFormat *format = findFormat(dtype);
  return format != numberFormats.end() && format->bits() == 8;
}

void StoredTensor::checkSize() const {
  std::size_t elementBytes = dtype == "F64" || dtype == "I64" ? 8 : dtype == "I32" ? 4 : 0;
  if (const NumberFormat *format = findFormat(dtype); format != numberFormats.end())
    elementBytes = format->bits() / 8;
  if (const std::size_t expected = shape().elements() * elementBytes;
      elementBytes > 0 && bytes.size() != expected)
    fail("expected {} bytes for {} {}, but got {}", expected, dtype, toString(shape()),
         bytes.size());
}

void StoredTensor::checkNeedsNoScale(DType type) const {
  if (dtype != storedNameOf(type) && (isFloat8() || sizeOf(type) == 1))
    fail("{} does not convert to {}, since float8 values need their scales", dtype, nameOf(type));
}

std::vector<std::byte> StoredTensor::convertTo(DType type) const {
  const bool isDouble = dtype == "F64";
  const NumberFormat *format = findFormat(dtype);
  auto stored = static_cast<DType>(format - numberFormats.begin());
  if (isInteger(type)) {
    if (dtype != "I32" && dtype != "I64")
      fail("expected I32 or I64, but got {}", dtype);
    stored = dtype == "I32" ? DType::I32 : DType::I64;
  } else if (!isDouble && format == numberFormats.end()) {
    fail("expected a float type, but got {}", dtype);
  }
  checkSize();
  const std::size_t count = shape().elements();
  if (!isDouble && stored == type) {
    const auto *first = reinterpret_cast<const std::byte *>(bytes.data());
    return {first, first + bytes.size()};
  }
  if (isInteger(type))
    return type == DType::I32 ? convertIntegers<std::int32_t, std::int64_t>(bytes)
                              : convertIntegers<std::int64_t, std::int32_t>(bytes);

  std::vector<float> values(count);
  if (isDouble) {
    for (std::size_t i = 0; i < count; ++i) {
      double value = 0;
      std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
      values[i] = roundDouble(value, type != DType::F32);
    }
  } else {
    widen(stored, bytes.data(), values.data(), count);
  }
  std::vector<std::byte> converted(count * sizeOf(type));
  narrow(type, values.data(), converted.data(), count);
  return converted;
}

void checkTensorName(const std::string &name) try {
  Json(name).dump();
} catch (const Json::exception &) {
  fail("expected a name that is UTF-8, but got {}",
       Json(name).dump(-1, ' ', false, Json::error_handler_t::replace));
}

void Safetensors::save(const std::filesystem::path &path) const {
  std::string head;
  writeFile(path, layOut(*this, head));
}

std::string Safetensors::toBytes() const {
  std::string head;
  return fmt::to_string(fmt::join(layOut(*this, head), ""));
}

Safetensors Safetensors::fromBytes(std::string_view bytes) try {
  Safetensors contents;
  parse(bytes, contents);
  return contents;
} catch (const std::exception &error) {
  fail("it is not valid safetensors: {}", error.what());
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path &path) : file(path) {
  try {
    parse(file.bytes(), *this);
  } catch (const std::exception &error) {
    fail("'{}' is not a valid safetensors file: {}", path.string(), error.what());
  }
}

} // namespace f8c
