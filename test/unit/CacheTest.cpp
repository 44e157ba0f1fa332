#include "lib/Cache.h"
#include "lib/Files.h"
#include "test/support/OwnCache.h"

namespace f8c::test {
namespace {

class Cache : public OwnCache {
protected:
  std::string get(const std::vector<std::string_view> &key) {
    return compileOnce(key, [&] { return fmt::format("code {}", ++compilations); });
  }

  int compilations = 0;
};

TEST_F(Cache, CompilesEachKeyOnce) {
  EXPECT_EQ(get({"ab", "c"}), "code 1");
  EXPECT_EQ(get({"a", "bc"}), "code 2");
  EXPECT_EQ(get({"ab", "c"}), "code 1");
}

TEST_F(Cache, ADamagedEntryIsAMissAndIsReplaced) {
  get({"key"});
  const std::filesystem::path entry = std::filesystem::directory_iterator(folder)->path();
  writeFile(entry, {readFile(entry, 100), "!"});
  EXPECT_EQ(get({"key"}), "code 2");
  EXPECT_EQ(get({"key"}), "code 2");
}

TEST_F(Cache, AnUnusableFolderOnlyCostsTime) {
  writeFile(folder, {"a file"});
  EXPECT_EQ(get({"key"}), "code 1");
  EXPECT_EQ(get({"key"}), "code 2");
}

} // namespace
} // namespace f8c::test
