#include "lib/Files.h"
#include "test/support/Model.h"

#include <sys/resource.h>

#include <csignal>

namespace f8c::test {
namespace {

namespace fs = std::filesystem;

TEST(Files, AFailedWriteLeavesTheOldFileAndNoDraft) {
  const fs::path folder = scratchFolder();
  writeFile(folder / "file", {"old"});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny{8, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  std::string message;
  try {
    writeFile(folder / "file", {"more than eight bytes"});
  } catch (const Error &error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);

  EXPECT_THAT(message, testing::HasSubstr("file': File too large"));
  EXPECT_EQ(readFile(folder / "file", 100), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST(Files, WritingKeepsALinkAndThePermissions) {
  const fs::path folder = scratchFolder();
  writeFile(folder / "file", {"old"});
  fs::permissions(folder / "file", fs::perms::owner_all);
  fs::create_symlink("file", folder / "link");
  writeFile(folder / "link", {"n", "ew"});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(readFile(folder / "file", 100), "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms::owner_all);
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  const fs::path folder = scratchFolder();
  EXPECT_THAT([&] { readFile(folder / "none", 1); }, failsWith("none': No such file"));
  EXPECT_THAT([&] { readFile(folder, 1); }, failsWith("Is a directory"));
  EXPECT_THAT([&] { writeFile(folder, {"x"}); }, failsWith("Is a directory"));
  EXPECT_THAT([&] { writeFile(folder / "no" / "file", {"x"}); }, failsWith("file': No such file"));
  writeFile(folder / "large", {std::string((1 << 20) + 1, 'x')});
  EXPECT_THAT([&] { readFile(folder / "large", 1 << 20); }, failsWith("limit of 1 MiB"));
}

} // namespace
} // namespace f8c::test
