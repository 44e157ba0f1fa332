#include "lib/io/Safetensors.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

template <typename T>
std::string bytesOf(const T &value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

auto opening(const std::string &header, const std::string &data = "") {
  const std::filesystem::path path = scratchFolder() / "t.safetensors";
  writeFile(path, {bytesOf(std::uint64_t{header.size()}), header, data});
  return [=] { return SafetensorsFile(path); };
}

TEST(Safetensors, AnyNameSurvivesAndEveryTensorIsAligned) {
  const std::string name = "a\"\\\n/\u00e9", four = bytesOf(1.5F);
  const Safetensors written{{{"a", StoredTensor::of(DType::F8E5M2, {1}, "x")},
                             {name, StoredTensor::of(DType::F32, {}, four)}},
                            {{"key", "value"}}};
  const std::filesystem::path path = scratchFolder() / "t";
  written.save(path);
  const SafetensorsFile read(path);
  EXPECT_EQ(read.tensors, written.tensors);
  EXPECT_EQ(read.metadata, written.metadata);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(read.tensors.at(name).bytes.data()) % 4, 0);
}

TEST(Safetensors, ADoubleRoundsOnce) {
  // Just above a tie of bf16, and exactly on it once rounded to f32.
  const std::string value = bytesOf(1 + 0x1p-8 + 0x1p-40);
  const StoredTensor tensor{"F64", {1}, value};
  EXPECT_THAT(tensor.convertTo(DType::BF16),
              testing::ElementsAre(std::byte{0x81}, std::byte{0x3f}));
}

TEST(Safetensors, AnOddTensorFailsOnlyWhenItIsUsed) {
  const SafetensorsFile file = opening(R"({
    "ids": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
    "short": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]},
    "huge": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})",
                                       "12345678")();
  auto use = [&](const char *name) {
    return [=, &file] { file.tensors.at(name).convertTo(DType::F32); };
  };
  EXPECT_THAT(use("ids"), failsWith("expected a float type, but got I64"));
  EXPECT_THAT(use("short"), failsWith("expected 12 bytes for F32 [3], but got 8"));
  EXPECT_THAT(use("huge"), failsWith("limit of 2^40 elements"));
}

TEST(Safetensors, ABrokenFileIsNamed) {
  EXPECT_THAT(opening("{"), failsWith("t.safetensors' is not a valid safetensors file"));
  EXPECT_THAT(opening("[]"), failsWith("not a JSON object"));
  EXPECT_THAT(opening(std::string(100000, '[')), failsWith("nested deeper than the limit of 128"));
  EXPECT_THAT(opening(R"({"x": {"dtype": "F32", "shape": [1]}})"), failsWith("data_offsets"));
  EXPECT_THAT(opening(R"({"x": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 0]}})"),
              failsWith("tensor 'x' has [-1] where a list of sizes belongs"));
  EXPECT_THAT(opening(R"({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})", "12"),
              failsWith("cut off or damaged: tensor 'x'"));
}

TEST(Safetensors, AFileOfAnotherFormatGetsAdvice) {
  auto reading = [](const std::string &start) {
    return [=] { Safetensors::fromBytes(start + std::string(64, '1')); };
  };
  EXPECT_THAT(reading("version https://git-lfs.github.com/spec/v1\n"), failsWith("git lfs pull"));
  EXPECT_THAT(reading("PK\x03\x04"), failsWith("safetensors.torch.save_file(torch.load("));
  EXPECT_THAT(reading("\x93NUMPY"), failsWith("safetensors.numpy.save_file"));
  EXPECT_THAT(reading("<!DOCTYPE html>"), failsWith("it is a web page"));
}

TEST(Safetensors, EveryCutIsRefused) {
  const std::filesystem::path path = scratchFolder() / "t";
  Safetensors{{{"a", StoredTensor::of(DType::F8E5M2, {2}, "xy")}}, {}}.save(path);
  for (std::size_t size = std::filesystem::file_size(path); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    EXPECT_THAT([&] { return SafetensorsFile(path); }, failsWith("cut off")) << size;
  }
}

TEST(Safetensors, AHeaderPastTheLimitIsNotRead) {
  const std::filesystem::path path = scratchFolder() / "t";
  writeFile(path, {bytesOf(std::uint64_t{100'000'001})});
  std::filesystem::resize_file(path, 200'000'000);
  EXPECT_THAT([&] { return SafetensorsFile(path); }, failsWith("the limit is 100000000"));
}

} // namespace
} // namespace f8c::test
