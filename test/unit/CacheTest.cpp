#include "lib/support/Cache.h"
#include "lib/support/Files.h"
#include "test/support/Mishaps.h"
#include "test/support/OwnCache.h"

#include <future>

namespace f8c::test {
namespace {

namespace fs = std::filesystem;

/// Three fit in a bound of 1 MiB.
std::string largeCode(char key) { return std::string(300 << 10, key); }

class Cache : public OwnCache {
protected:
  /// Whether it was there. A minute then passes.
  bool getLarge(char key) {
    const int before = compilations;
    EXPECT_TRUE(compileOnce({{&key, 1}}, [&] { return ++compilations, largeCode(key); }) ==
                largeCode(key));
    age(folder, std::chrono::minutes(1));
    return compilations == before;
  }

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

TEST_F(Cache, AReadOnlyOrFullOneStillGivesWhatItHas) {
  get({"old"});
  const std::vector<std::string> before = namesIn(folder);
  auto use = [&] {
    const int last = compilations;
    return get({"old"}) == "code 1" && get({"new"}) == fmt::format("code {}", last + 1);
  };
  EXPECT_TRUE(whileReadOnly(folder, use));
  EXPECT_TRUE(onFullDisk(use));
  EXPECT_EQ(namesIn(folder), before);
}

TEST_F(Cache, TheEntryThatWasUsedLongestAgoGoes) {
  setBound("1");
  for (const char key : {'a', 'b', 'c', 'a', 'd'})
    getLarge(key);
  EXPECT_EQ(namesIn(folder).size(), 3);
  for (const char key : {'a', 'c', 'd'})
    EXPECT_TRUE(getLarge(key)) << key;
  EXPECT_FALSE(getLarge('b'));
}

TEST_F(Cache, AnEntryPastTheBoundDisplacesNothing) {
  setBound("1");
  getLarge('a');
  compileOnce({"huge"}, [] { return std::string(1 << 20, 'x'); });
  EXPECT_EQ(namesIn(folder).size(), 1);
  EXPECT_TRUE(getLarge('a'));
}

TEST_F(Cache, OtherFilesAreNeitherCountedNorRemoved) {
  setBound("1");
  const std::string likeADigest(32, 'a');
  fs::create_directories(folder / "folder.f8c-cache");
  writeFile(folder / likeADigest, {std::string(2 << 20, 'x')});
  fs::create_symlink(likeADigest, folder / "link.f8c-cache");
  for (const char key : {'a', 'b', 'c', 'd'})
    getLarge(key);
  EXPECT_THAT(
      namesIn(folder),
      testing::AllOf(testing::SizeIs(6), testing::IsSupersetOf<std::string>(
                                             {likeADigest, "folder.f8c-cache", "link.f8c-cache"})));
}

TEST_F(Cache, ZeroTurnsItOffAndAMisspeltBoundIsRefused) {
  setBound("0");
  EXPECT_EQ(get({"key"}), "code 1");
  EXPECT_EQ(get({"key"}), "code 2");
  EXPECT_FALSE(fs::exists(folder));
  for (const char *bound : {"1G", "-1", "99999999999999999999"}) {
    setBound(bound);
    EXPECT_THAT([&] { get({"key"}); }, failsWith("expected F8C_CACHE_MIB to be a whole number"));
  }
}

TEST_F(Cache, ProcessesAndThreadsShareItWhileEntriesComeAndGo) {
  setBound("1");
  auto getsRightCode = [](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 40; ++i)
      if (const char key = 'a' + (random() % 5);
          compileOnce({{&key, 1}}, [&] { return largeCode(key); }) != largeCode(key))
        return false;
    return true;
  };
  std::array<pid_t, 4> children{};
  for (unsigned seed = 0; pid_t &child : children)
    child = startChild([&, own = seed += 2] {
      std::future<bool> other = std::async(std::launch::async, getsRightCode, own + 1);
      return getsRightCode(own) && other.get();
    });
  for (const pid_t child : children)
    EXPECT_EQ(waitFor(child), 0);
  EXPECT_THAT(namesIn(folder), testing::AllOf(testing::SizeIs(testing::AnyOf(1, 2, 3)),
                                              testing::Each(testing::EndsWith(".f8c-cache"))));
}

} // namespace
} // namespace f8c::test
