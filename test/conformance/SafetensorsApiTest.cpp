/// The public reader and writer of safetensors. test/llama has transformers load what is written.

#include "lib/support/Files.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class SafetensorsApi : public testing::Test {
protected:
  /// Three tensors of 24 bytes each, whose first element is `first`.
  static SafetensorsWriter writerOf(float first) {
    SafetensorsWriter writer;
    for (const char *name : {"a", "b", "c"})
      writer.add(name, toDevice(testDevice(), DType::F32, {{3, 2}, {first, 2, 3, 4, 5, 6}}));
    return writer;
  }

  static Values read(const fs::path &path, const std::string &name, const Shape &shape = {3, 2},
                     DType type = DType::F32, const ReadOptions &options = {}) {
    const Tensor tensor(testDevice(), type, shape);
    SafetensorsReader(path).read(name, tensor, options);
    return tensor.read();
  }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const fs::directory_entry &file : fs::directory_iterator(folder))
      names.insert(file.path().filename());
    return names;
  }

  const fs::path folder = scratchFolder(), file = folder / "one.safetensors";
};

TEST_F(SafetensorsApi, KeepsValuesTypesAndMetadata) {
  const Tensor weight = toDevice(testDevice(), DType::F32, {{2}, {0, 0}});
  SafetensorsWriter writer;
  writer.setMetadata("step", "7");
  writer.add("exact", weight);
  writer.add("rounded", weight, {.dtype = DType::BF16});
  writer.add("count", DType::I32, {}, {std::byte{9}, {}, {}, {}}, {.dtype = DType::I64});
  writer.addBytes("state", std::string("x\0y", 3));
  weight.write({257, -3});
  writer.save(file);

  const SafetensorsReader reader(file);
  EXPECT_THAT(reader.names(), ElementsAre("count", "exact", "rounded", "state"));
  EXPECT_THAT(reader.names("r"), ElementsAre("rounded"));
  EXPECT_EQ(reader.infoOf("rounded").dtype, "BF16");
  EXPECT_EQ(reader.infoOf("rounded").shape, Shape{2});
  EXPECT_THAT(reader.infoOf("count").metadata,
              ElementsAre(testing::Pair("format", "pt"), testing::Pair("step", "7")));
  EXPECT_EQ(reader.bytesOf("state"), std::string("x\0y", 3));
  EXPECT_THAT(read(file, "exact", {2}), ElementsAre(257, -3));
  EXPECT_THAT(read(file, "exact", {2}, DType::BF16), ElementsAre(256, -3));
  EXPECT_THAT(read(file, "rounded", {2}), ElementsAre(256, -3));
  EXPECT_THAT(read(file, "count", {}, DType::I32), ElementsAre(9));
}

TEST_F(SafetensorsApi, ReadsOneRanksShard) {
  SafetensorsWriter writer = writerOf(1);
  writer.add("scalar", toDevice(testDevice(), DType::F32, {{}, {8}}));
  writer.save(file);
  const auto shard = [&](const Shape &shape, std::int64_t first) {
    return read(file, "a", shape, DType::F16, {.whole = Shape{3, 2}, .first = first});
  };
  EXPECT_THAT(shard({2, 2}, 1), ElementsAre(3, 4, 5, 6));
  EXPECT_THAT(shard({0, 2}, 3), ElementsAre());
  EXPECT_THAT(read(file, "scalar", {1}, DType::F32, {.whole = Shape()}), ElementsAre(8));
  EXPECT_THAT([&] { shard({2, 2}, 2); }, failsWith("has no shard [2, 2] that starts at entry 2"));
  EXPECT_THAT([&] { shard({2, 3}, 0); }, failsWith("has no shard [2, 3]"));
}

TEST_F(SafetensorsApi, NamesATensorThatIsMissingMisshapenOrCutOff) {
  writerOf(1).save(file);
  EXPECT_THAT([&] { read(file, "d"); }, failsWith("one.safetensors' has no tensor 'd'"));
  for (const char *part : {"the tensor 'b' of", "expected the shape [2, 3], but got [3, 2]"})
    EXPECT_THAT([&] { read(file, "b", {2, 3}); }, failsWith(part));
  EXPECT_THAT([&] { read(file, "b", {3, 2}, DType::I32); }, failsWith("the tensor 'b' of"));
  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_THAT([&] { read(file, "c"); }, failsWith("cut off or damaged: tensor 'c'"));
  fs::remove(file);

  writerOf(1).saveFolder(folder, {.shardBytes = 24});
  fs::resize_file(folder / "model-00002-of-00003.safetensors", 20);
  fs::remove(folder / "model-00003-of-00003.safetensors");
  EXPECT_EQ(read(folder, "a").front(), 1);
  EXPECT_THAT([&] { read(folder, "b"); }, failsWith("the tensor 'b' of"));
  EXPECT_THAT([&] { read(folder, "c"); }, failsWith("00003.safetensors' is missing"));
}

TEST_F(SafetensorsApi, NeverDropsTheScaleOfFloat8) {
  SafetensorsWriter writer = writerOf(1);
  writer.add("codes", DType::F8E4M3FN, {1}, {std::byte{0x38}});
  writer.save(file);
  EXPECT_THAT(read(file, "codes", {1}, DType::F8E4M3FN), ElementsAre(1));
  EXPECT_THAT([&] { read(file, "codes", {1}); }, failsWith("float8 values need their scales"));
  EXPECT_THAT([&] { read(file, "a", {3, 2}, DType::F8E5M2); }, failsWith("need their scales"));
}

TEST_F(SafetensorsApi, RefusesWhatItCannotStore) {
  SafetensorsWriter writer = writerOf(1);
  const Tensor one(testDevice(), DType::F32, {});
  EXPECT_THAT([&] { writer.add("a", one); }, failsWith("'a' has been added already"));
  EXPECT_THAT([&] { writer.add("__metadata__", one); }, failsWith("which safetensors reserves"));
  EXPECT_THAT([&] { writer.add("d", one, {.dtype = DType::I32}); }, failsWith("the tensor 'd'"));
  EXPECT_THAT([&] { writer.add("d", DType::F32, {2}, {}); }, failsWith("expected 8 bytes"));
}

TEST_F(SafetensorsApi, AFolderKeepsOnlyItsLatestCheckpoint) {
  writeFile(folder / "config.json", {"{}"});
  const char *index = "model.safetensors.index.json";
  writerOf(1).saveFolder(folder);
  EXPECT_THAT(files(), ElementsAre("config.json", "model.safetensors"));
  writerOf(2).saveFolder(folder, {.shardBytes = 48});
  EXPECT_THAT(files(), ElementsAre("config.json", "model-00001-of-00002.safetensors",
                                   "model-00002-of-00002.safetensors", index));
  EXPECT_EQ(read(folder, "c").front(), 2);
  writerOf(3).saveFolder(folder, {.shardBytes = 48});
  EXPECT_THAT(files(), ElementsAre("config.json", "model.1-00001-of-00002.safetensors",
                                   "model.1-00002-of-00002.safetensors", index));
  EXPECT_EQ(read(folder, "c").front(), 3);
  writerOf(4).saveFolder(folder);
  EXPECT_THAT(files(), ElementsAre("config.json", "model.safetensors"));
  EXPECT_EQ(read(folder, "c").front(), 4);
}

TEST_F(SafetensorsApi, AFailureInTheLastShardLeavesTheEarlierCheckpointWhole) {
  writerOf(1).saveFolder(folder, {.shardBytes = 24});
  const std::set<std::string> before = files();
  SafetensorsWriter writer = writerOf(2);
  writer.add("d", toDevice(testDevice(), DType::I64, {{1}, {0x1p40F}}), {.dtype = DType::I32});
  EXPECT_THAT([&] { writer.saveFolder(folder, {.shardBytes = 24}); }, failsWith("the tensor 'd'"));
  EXPECT_EQ(files(), before);
  EXPECT_EQ(read(folder, "a").front(), 1);
}

} // namespace
} // namespace f8c::test
