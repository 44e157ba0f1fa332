/// Kills a process at random moments while it saves two versions of a file in turn.

#include "lib/io/Safetensors.h"
#include "lib/support/Cache.h"
#include "lib/support/Files.h"
#include "test/support/Mishaps.h"
#include "test/support/OwnCache.h"

#include <thread>

namespace f8c::test {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

class Kill : public OwnCache {
protected:
  /// `save` writes version 0 or 1 into `folder`.
  void killWhile(const std::function<void(int)> &save, unsigned seed) {
    std::array<std::string, 2> versions;
    auto period = Clock::duration::max();
    for (const int version : {0, 1}) {
      fs::remove_all(folder);
      fs::create_directory(folder);
      const Clock::time_point start = Clock::now();
      save(version);
      period = std::min(period, Clock::now() - start);
      versions.at(version) = readFile(folder / namesIn(folder).at(0), SIZE_MAX);
    }
    ASSERT_TRUE(versions[0] != versions[1]);

    // A draft shows that a kill came in the middle of a write.
    std::mt19937 random(seed);
    std::set<std::string> drafts;
    for (int round = 0; round < 40 || drafts.size() < 10; ++round) {
      ASSERT_LT(round, 2000) << "too few kills came while it wrote";
      killAfter(period * (random() % 4000) / 1000, save);
      int whole = 0;
      for (const std::string &name : namesIn(folder)) {
        if (name.starts_with(".f8c-draft-")) {
          drafts.insert(name);
          continue;
        }
        const std::string found = readFile(folder / name, SIZE_MAX);
        ASSERT_TRUE(std::ranges::count(versions, found) == 1)
            << "kill " << round << " left " << name << " with " << found.size() << " bytes";
        ++whole;
      }
      ASSERT_GE(whole, 1) << "kill " << round << " left no file";
    }

    age(folder, std::chrono::hours(2));
    save(0);
    save(1);
    EXPECT_THAT(namesIn(folder), testing::Each(testing::Not(testing::StartsWith("."))));
  }

  const fs::path path = folder / "file";

private:
  static void killAfter(Clock::duration time, const std::function<void(int)> &save) {
    const pid_t child = startChild([&]() -> bool {
      std::raise(SIGSTOP);
      for (int version = 0;; version ^= 1)
        save(version);
    });
    waitpid(child, nullptr, WUNTRACED);
    kill(child, SIGCONT);
    std::this_thread::sleep_for(time);
    kill(child, SIGKILL);
    EXPECT_TRUE(testing::KilledBySignal(SIGKILL)(waitFor(child)));
  }
};

TEST_F(Kill, LeavesTheOldOrTheNewState) {
  const std::string text = linearText(3, 2, "delayed, input = <history = 100000>");
  std::array models = {Model(text), Model(text)};
  for (const int version : {0, 1})
    models.at(version).step(linearInputs(2, 3, 2, version));
  killWhile([&](int version) { models.at(version).context.saveState(path); }, 1);
}

TEST_F(Kill, LeavesTheOldOrTheNewArtifact) {
  const std::array modules = {compileForDevice(linearText(3, 2, "delayed")),
                              compileForDevice(linearText(3, 2))};
  killWhile([&](int version) { modules.at(version).save(path); }, 2);
}

TEST_F(Kill, LeavesTheOldOrTheNewTensors) {
  const std::array<std::string, 2> data = {std::string(1 << 19, 'a'), std::string(1 << 19, 'b')};
  auto save = [&](int version) {
    const StoredTensor tensor = StoredTensor::of(DType::F8E5M2, {1 << 19}, data.at(version));
    Safetensors{{{"x", tensor}, {"y", tensor}}, {}}.save(path);
  };
  killWhile(save, 3);
}

TEST_F(Kill, LeavesOnlyWholeCacheEntries) {
  // Each key is new, and its entry pushes the last out.
  setBound("1");
  auto save = [count = 0](int version) mutable {
    compileOnce({fmt::format("{} {}", getpid(), count++)},
                [&] { return std::string(600 << 10, 'a' + version); });
  };
  killWhile(save, 4);
}

} // namespace
} // namespace f8c::test
