#include "lib/io/SafetensorsSet.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

namespace fs = std::filesystem;

class ShardedCheckpoint : public testing::Test {
protected:
  /// Each tensor is one byte.
  fs::path shard(const std::string &name, const std::map<std::string, std::string> &tensors) {
    Safetensors file;
    for (const auto &[tensor, byte] : tensors)
      file.tensors[tensor] = StoredTensor::of(DType::F8E5M2, {1}, byte);
    fs::create_directories((folder / name).parent_path());
    file.save(folder / name);
    return folder / name;
  }

  fs::path index(const std::string &entries,
                 const std::string &name = "model.safetensors.index.json") {
    writeFile(folder / name, {R"({"metadata": {"a": {"b": [1]}}, "weight_map": {)", entries,
                              R"(}, "c": {"d": 1}})"});
    return folder / name;
  }

  static auto reading(const fs::path &path, const std::string &name = "a") {
    return [=] { SafetensorsSet({path}).at(name); };
  }

  const fs::path folder = scratchFolder();
};

TEST_F(ShardedCheckpoint, IsReadFromItsIndexItsFolderOrItsFiles) {
  const std::vector files = {shard("1.safetensors", {{"a", "x"}}),
                             shard("2.safetensors", {{"b", "y"}})};
  auto expectBoth = [](const std::vector<fs::path> &paths) {
    SafetensorsSet set(paths);
    EXPECT_THAT(set.names(), testing::ElementsAre("a", "b"));
    EXPECT_EQ(set.at("a").tensor.bytes, "x");
    EXPECT_EQ(set.at("b").tensor.bytes, "y");
  };
  writeFile(folder / "._1.safetensors", {"from macOS"});
  expectBoth(files);
  expectBoth({folder});
  const std::string entries = R"("a": "1.safetensors", "b": "./2.safetensors")";
  expectBoth({index(entries, "any name")});
  expectBoth({index(entries), files[0]});
  shard("consolidated.safetensors", {{"a", "z"}});
  expectBoth({folder});
}

TEST_F(ShardedCheckpoint, OpensOnlyTheShardsThatAreNeeded) {
  shard("sub/1", {{"a", "x"}, {"unlisted", "y"}});
  writeFile(folder / "3", {"version https://git-lfs.github.com/spec/v1\n"});
  const fs::path path = index(R"("a": "sub/1", "b": "2", "c": "3", "d": "sub/1")");
  SafetensorsSet set({path});
  EXPECT_EQ(set.at("a").tensor.bytes, "x");
  EXPECT_EQ(set.at("unlisted").tensor.bytes, "y");
  EXPECT_THAT(set.paths(),
              testing::UnorderedElementsAre(path, folder / "sub/1", folder / "2", folder / "3"));
  EXPECT_THAT(reading(path, "b"), failsWith("/2' is missing, and"));
  EXPECT_THAT(reading(path, "c"), failsWith("Git LFS pointer"));
  EXPECT_THAT(reading(path, "d"), failsWith("holds 'd', but it does not"));
}

// Hugging Face's cache links each file of a snapshot to a blob in another folder.
TEST_F(ShardedCheckpoint, MayBeMadeOfSymbolicLinks) {
  shard("blobs/1", {{"a", "x"}});
  index(R"("a": "m.safetensors")", "blobs/2");
  fs::create_directory(folder / "snapshot");
  fs::create_symlink("../blobs/1", folder / "snapshot/m.safetensors");
  fs::create_symlink("../blobs/2", folder / "snapshot/m.safetensors.index.json");
  EXPECT_EQ(SafetensorsSet({folder / "snapshot"}).at("a").tensor.bytes, "x");
}

TEST_F(ShardedCheckpoint, AnIndexNamesNothingOutsideItsFolder) {
  const std::string absolute = shard("1", {{"a", "x"}});
  for (const std::string &path :
       std::vector<std::string>{"../1", "sub/../../1", absolute, "", R"(1\u0000x)"})
    EXPECT_THAT(reading(index(fmt::format(R"("a": "{}")", path))),
                failsWith("a path inside the index's folder"))
        << path;
}

TEST_F(ShardedCheckpoint, ABrokenIndexIsNamed) {
  EXPECT_THAT(reading(index(R"("a": "1", "a": "2")")), failsWith("lists 'a' twice"));
  EXPECT_THAT(reading(index(R"("a": ["1"])")), failsWith("to be the name of a file"));
  EXPECT_THAT(reading(index(R"("a": )")), failsWith("json' is not a valid safetensors index"));
  EXPECT_THAT(reading(index("\"a\": " + std::string(1000, '['))), failsWith("nested deeper"));
  writeFile(folder / "config.json", {R"({"hidden_size": 64})"});
  EXPECT_THAT(reading(folder / "config.json"), failsWith("it has no 'weight_map'"));
}

TEST_F(ShardedCheckpoint, AFolderThatIsIncompleteOrAmbiguousIsRefused) {
  EXPECT_THAT(reading(folder), failsWith("has no *.safetensors file or index"));
  shard("m-00002-of-00003.safetensors", {{"a", "x"}});
  EXPECT_THAT(reading(folder), failsWith("m-00001-of-00003.safetensors' is missing"));
  shard("m-00001-of-00003.safetensors", {{"b", "x"}});
  EXPECT_THAT(reading(folder), failsWith("m-00003-of-00003.safetensors' is missing"));
  shard("m-00003-of-00003.safetensors", {{"a", "y"}});
  EXPECT_THAT(reading(folder), failsWith("hold different tensors called 'a'"));
  index("", "a.safetensors.index.json");
  index("", "b.safetensors.index.json");
  EXPECT_THAT(reading(folder), failsWith("several indexes"));
}

} // namespace
} // namespace f8c::test
