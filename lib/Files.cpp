#include "lib/Files.h"

#include "lib/Fail.h"

#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

namespace f8c {
namespace {

namespace fs = std::filesystem;
using File = Handle<std::FILE *>;

[[noreturn]] void failToAccess(std::string_view verb, const fs::path &path, int error = errno) {
  fail("cannot {} '{}': {}", verb, path.string(), std::generic_category().message(error));
}

File own(std::FILE *file) { return {file, &std::fclose}; }

bool writeAll(const File &file, const std::vector<std::string_view> &parts) {
  if (!file)
    return false;
  for (std::string_view part : parts)
    if (!part.empty() && std::fwrite(part.data(), 1, part.size(), file.get()) != part.size())
      return false;
  return std::fflush(file.get()) == 0;
}

fs::path nameDraft(const fs::path &folder) {
  return folder / fmt::format(".f8c-draft-{:08x}", std::random_device()());
}

/// It goes by age, because a lock would not tell of a writer on another machine.
void removeStaleDrafts(const fs::path &folder) {
  const auto stale = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error))
    if (fnmatch(".f8c-draft-????????", file->path().filename().c_str(), 0) == 0 &&
        file->last_write_time(error) < stale && !error)
      unlink(file->path().c_str());
}

/// Makes a rename outlast a power cut. The file is whole either way, and some file systems cannot
/// do this, so a failure is no error.
void syncFolder(const fs::path &folder) {
  if (const File file = own(std::fopen(folder.c_str(), "re")))
    fsync(fileno(file.get()));
}

} // namespace

std::string readFile(const fs::path &path, std::size_t limit) {
  const File file = own(std::fopen(path.c_str(), "rbe"));
  if (!file)
    failToAccess("read", path);
  std::string contents;
  std::array<char, 1 << 16> chunk;
  while (!std::feof(file.get())) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()))
      failToAccess("read", path);
    contents.append(chunk.data(), count);
    if (contents.size() > limit)
      fail("'{}' is larger than the limit of {} MiB", path.string(), limit >> 20);
  }
  return contents;
}

void writeFile(const fs::path &path, const std::vector<std::string_view> &parts) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    if (const File file = own(std::fopen(path.c_str(), "wbe")); !writeAll(file, parts))
      failToAccess("write", path);
    return;
  }

  // Replace the file that a symbolic link names, not the link.
  const fs::path target = fs::weakly_canonical(path, error);
  if (error)
    failToAccess("write", path, error.value());
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  removeStaleDrafts(folder);
  const fs::path draft = nameDraft(folder);
  const File file = own(std::fopen(draft.c_str(), "wbxe"));
  if (!file)
    failToAccess("write", path);
  if (fs::exists(old))
    fs::permissions(draft, old.permissions(), error);
  if (!writeAll(file, parts) || fsync(fileno(file.get())) != 0 ||
      std::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    fs::remove(draft, error);
    failToAccess("write", path, cause);
  }
  syncFolder(folder);
}

void checkWritable(const std::vector<fs::path> &paths) {
  for (const fs::path &path : paths) {
    std::error_code ignored;
    if (fs::is_directory(path, ignored))
      failToAccess("write", path, EISDIR);
    const fs::path folder =
        fs::weakly_canonical(fs::absolute(path, ignored), ignored).parent_path();
    if (!path.empty() && !fs::is_other(path, ignored) && access((folder / "").c_str(), W_OK) != 0)
      failToAccess("write", path);
  }
}

void refuseToReplace(const fs::path &kept, const std::vector<fs::path> &outputs) {
  std::error_code ignored;
  auto resolve = [&](const fs::path &path) {
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  for (const fs::path &output : outputs)
    if (!resolve(output).empty() && resolve(output) == resolve(kept) &&
        !fs::is_other(kept, ignored))
      fail("'{}' is named twice, and writing it would lose what it holds", output.string());
}

MappedFile::MappedFile(const fs::path &path) {
  // Opening a pipe would wait for a writer.
  if (std::error_code ignored; fs::is_other(path, ignored))
    fail("cannot read '{}': expected a regular file, but got a pipe or a device", path.string());
  // The size must be that of the open file, since a save may replace it at any time.
  const File file = own(std::fopen(path.c_str(), "rbe"));
  struct stat facts{};
  if (!file || fstat(fileno(file.get()), &facts) != 0)
    failToAccess("read", path);
  if (S_ISDIR(facts.st_mode))
    failToAccess("read", path, EISDIR);
  size = facts.st_size;
  if (size == 0)
    return;
  void *address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED)
    failToAccess("read", path);
  mapping = {address, [length = size](void *mapped) { munmap(mapped, length); }};
}

MemoryFile::MemoryFile(std::string_view contents)
    : file(own(fdopen(memfd_create("f8c", MFD_CLOEXEC), "w+b"))) {
  if (!writeAll(file, {contents}))
    failToAccess("write", "a file in memory");
}

std::string MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", fileno(file.get())); }

} // namespace f8c
