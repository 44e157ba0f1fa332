#include "lib/support/Files.h"
#include "test/support/Mishaps.h"
#include "test/support/Model.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <thread>

namespace f8c::test {
namespace {

namespace fs = std::filesystem;

TEST(Files, AFailedWriteLeavesTheOldFileAndNoDraft) {
  const fs::path folder = scratchFolder();
  writeFile(folder / "file", {"old"});
  EXPECT_THAT([&] { onFullDisk([&] { writeFile(folder / "file", {"more than eight bytes"}); }); },
              failsWith("file': File too large"));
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

TEST(Files, WritingThroughADanglingLinkMakesItsTarget) {
  const fs::path folder = scratchFolder();
  fs::create_symlink("file", folder / "link");
  writeFile(folder / "link", {"new"});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(readFile(folder / "file", 100), "new");
  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT([&] { writeFile(folder / "loop", {"x"}); }, failsWith("Too many levels"));
}

TEST(Files, EveryNameOfADescriptorWritesAtItsPosition) {
  const fs::path folder = scratchFolder();
  const int descriptor = open((folder / "log").c_str(), O_WRONLY | O_CREAT, 0600);
  fs::create_symlink(fmt::format("/dev/fd/{}", descriptor), folder / "link");
  fs::create_symlink("link", folder / "chain");
  fs::create_symlink("/proc/self/fd", folder / "descriptors");
  std::string expected;
  for (const fs::path &parent :
       {fs::path("/dev/fd"), fs::path("/proc/thread-self/fd"),
        fs::path(fmt::format("/proc/{}/fd", fs::read_symlink("/proc/self").string())),
        folder / "descriptors"}) {
    writeFile(parent / std::to_string(descriptor), {"a"});
    writeFile(folder / "chain", {"b"});
    ASSERT_EQ(write(descriptor, "c", 1), 1);
    expected += "abc";
  }
  close(descriptor);
  EXPECT_EQ(readFile(folder / "log", 100), expected);
  EXPECT_THAT([&] { checkWritable({folder / "link"}); }, failsWith("Bad file descriptor"));
}

TEST(Files, AFileThatIsOpenForReadingIsNotReplacedThroughItsDescriptor) {
  const fs::path folder = scratchFolder();
  writeFile(folder / "file", {"old"});
  const int descriptor = open((folder / "file").c_str(), O_RDONLY);
  EXPECT_THAT([&] { writeFile(fmt::format("/dev/fd/{}", descriptor), {"new"}); },
              failsWith("Bad file descriptor"));
  close(descriptor);
  EXPECT_EQ(readFile(folder / "file", 100), "old");
}

// A socket cannot be opened again by its name in /proc. Node.js and systemd give one as stdout.
TEST(Files, StandardStreamsMayBeSockets) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  writeFile(fmt::format("/dev/fd/{}", ends[0]), {"model"});
  close(ends[0]);
  const pid_t child = startChild([&] {
    dup2(ends[1], STDIN_FILENO);
    return readInput("/dev/stdin", [](std::string_view) { return 100; }) == "model";
  });
  EXPECT_EQ(waitFor(child), 0);
  close(ends[1]);
}

TEST(Files, AWriteRemovesOnlyDraftsThatAreStale) {
  const fs::path folder = scratchFolder();
  for (const char *name : {".f8c-draft-0badf00d", ".f8c-draft-notes", "other"})
    writeFile(folder / name, {"x"});
  age(folder, std::chrono::minutes(50));
  writeFile(folder / ".f8c-draft-12345678", {"x"});
  EXPECT_THAT(namesIn(folder), testing::Contains(".f8c-draft-0badf00d"));
  age(folder, std::chrono::minutes(20));
  writeFile(folder / "file", {"x"});
  EXPECT_THAT(namesIn(folder),
              testing::ElementsAre(".f8c-draft-12345678", ".f8c-draft-notes", "file", "other"));
}

TEST(Files, AReaderFindsOneWholeFileWhileItIsReplaced) {
  const fs::path folder = scratchFolder();
  const std::array<std::string, 2> versions = {"short", std::string(10000, 'x')};
  writeFile(folder / "0", {versions[0]});
  writeFile(folder / "1", {versions[1]});
  fs::create_hard_link(folder / "0", folder / "file");
  // As a save replaces it, but with no wait for the disk.
  std::atomic<int> saves = 1;
  const std::jthread saver([&] {
    for (; saves < 2000; ++saves) {
      fs::create_hard_link(folder / std::to_string(saves % 2), folder / "draft");
      fs::rename(folder / "draft", folder / "file");
    }
  });
  while (saves < 2000)
    ASSERT_EQ(std::ranges::count(versions, MappedFile(folder / "file").bytes()), 1);
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  const fs::path folder = scratchFolder();
  EXPECT_THAT([&] { readFile(folder / "none", 1); }, failsWith("none': No such file"));
  EXPECT_THAT([&] { readFile(folder, 1); }, failsWith("Is a directory"));
  EXPECT_THAT([&] { return MappedFile(folder); }, failsWith("Is a directory"));
  EXPECT_THAT([&] { return MappedFile("/dev/null"); }, failsWith("expected a regular file"));
  EXPECT_THAT([&] { whileReadOnly(folder, [&] { writeFile(folder / "file", {"x"}); }); },
              failsWith("file': Permission denied"));
  EXPECT_THAT([&] { writeFile(folder, {"x"}); }, failsWith("Is a directory"));
  EXPECT_THAT([&] { writeFile(folder / "no" / "file", {"x"}); }, failsWith("file': No such file"));
  writeFile(folder / "large", {std::string((1 << 20) + 1, 'x')});
  EXPECT_THAT([&] { readFile(folder / "large", 1 << 20); }, failsWith("limit of 1 MiB"));
}

} // namespace
} // namespace f8c::test
