#include "lib/support/Files.h"

#include "lib/support/Fail.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <iostream>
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

/// Removes the drafts that killed processes have left. They are recognized by age, because a lock
/// would not reveal a writer on another machine.
void removeStaleDrafts(const fs::path &folder) {
  const auto stale = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error))
    if (fnmatch(".f8c-draft-????????", file->path().filename().c_str(), 0) == 0 &&
        file->last_write_time(error) < stale && !error)
      unlink(file->path().c_str());
}

/// Makes a rename survive a power failure. The file is complete either way, and some file systems
/// cannot sync a folder, so a failure is ignored.
void syncFolder(const fs::path &folder) {
  if (const File file = own(std::fopen(folder.c_str(), "re")))
    fsync(fileno(file.get()));
}

/// Whether a path with a canonical folder is a process's link to one of its open descriptors.
bool isDescriptorLink(const fs::path &path) {
  return fnmatch("/proc/*/fd/*", path.c_str(), FNM_PATHNAME) == 0 ||
         fnmatch("/proc/*/task/*/fd/*", path.c_str(), FNM_PATHNAME) == 0;
}

/// Returns the absolute path that symbolic links lead to, which need not exist. A link to a
/// descriptor is not followed, since it stands for an open file and its position, and not for that
/// file's name.
fs::path followLinks(const fs::path &start) {
  // The kernel's own limit.
  constexpr int maxLinks = 40;
  std::error_code error;
  fs::path path = fs::absolute(start, error);
  for (int links = 0; links <= maxLinks; ++links) {
    const fs::path folder = fs::canonical(path.parent_path(), error);
    if (error)
      break;
    path = folder / path.filename();
    const fs::path next = fs::read_symlink(path, error);
    if (error || isDescriptorLink(path))
      break;
    path = folder / next;
  }
  return path;
}

/// Returns the descriptor, if any, that a write to `path` must use to stay in order with other
/// output.
std::optional<int> descriptorToWrite(const fs::path &path) {
  if (const std::optional<int> named = descriptorNamedBy(path))
    return named;
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO})
    if (isOpenAs(path, standard))
      return standard;
  return std::nullopt;
}

bool isOpenForWriting(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  return flags != -1 && (flags & O_ACCMODE) != O_RDONLY;
}

void writeStream(const fs::path &path, const std::vector<std::string_view> &parts) {
  std::cout.flush();
  std::fflush(stdout);
  std::fflush(stderr);
  const std::optional<int> descriptor = descriptorToWrite(path);
  if (descriptor && !isOpenForWriting(*descriptor))
    failToAccess("write", path, EBADF);
  // A duplicate shares the descriptor's position, and fdopen truncates nothing.
  const File file = own(descriptor ? fdopen(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0), "wb")
                                   : std::fopen(path.c_str(), "abe"));
  if (!writeAll(file, parts))
    failToAccess("write", path);
}

std::string readAll(const File &file, const fs::path &path,
                    const std::function<std::size_t(std::string_view)> &limitFor) {
  if (!file)
    failToAccess("read", path);
  std::string contents;
  std::array<char, 1 << 16> chunk;
  while (!std::feof(file.get())) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()))
      failToAccess("read", path);
    contents.append(chunk.data(), count);
    if (const std::size_t limit = limitFor(contents); contents.size() > limit)
      fail("'{}' is larger than the limit of {} MiB", path.string(), limit >> 20);
  }
  return contents;
}

} // namespace

std::string readFile(const fs::path &path, std::size_t limit) {
  return readAll(own(std::fopen(path.c_str(), "rbe")), path,
                 [&](std::string_view) { return limit; });
}

std::string readInput(const fs::path &path,
                      const std::function<std::size_t(std::string_view)> &limitFor) {
  return readAll(own(descriptorNamedBy(path) == STDIN_FILENO
                         ? fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "rb")
                         : std::fopen(path.c_str(), "rbe")),
                 path, limitFor);
}

std::optional<int> descriptorNamedBy(const fs::path &path) {
  const fs::path link = followLinks(path);
  std::error_code ignored;
  if (!isDescriptorLink(link) ||
      !link.native().starts_with((fs::canonical("/proc/self", ignored) / "").native()))
    return std::nullopt;
  const std::string number = link.filename();
  const char *end = number.data() + number.size();
  int descriptor = 0;
  const auto [rest, error] = std::from_chars(number.data(), end, descriptor);
  return error == std::errc() && rest == end ? std::optional(descriptor) : std::nullopt;
}

bool isOpenAs(const fs::path &path, int descriptor) {
  struct stat named{}, opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

bool isStream(const fs::path &path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || isDescriptorLink(followLinks(path)) ||
         descriptorToWrite(path);
}

void writeFile(const fs::path &path, const std::vector<std::string_view> &parts) {
  if (isStream(path))
    return writeStream(path, parts);
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::is_directory(old))
    failToAccess("write", path, EISDIR);
  if (!fs::status_known(old))
    failToAccess("write", path, error.value());

  // Replace the file that a symbolic link names, not the link.
  const fs::path target = followLinks(path);
  const fs::path folder = target.parent_path();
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
    if (const std::optional<int> descriptor = descriptorToWrite(path);
        descriptor && !isOpenForWriting(*descriptor))
      failToAccess("write", path, EBADF);
    if (!path.empty() && !isStream(path) &&
        access((followLinks(path).parent_path() / "").c_str(), W_OK) != 0)
      failToAccess("write", path);
  }
}

void refuseToReplace(const fs::path &kept, const std::vector<fs::path> &outputs) {
  std::error_code ignored;
  auto resolve = [&](const fs::path &path) {
    return fs::weakly_canonical(followLinks(path), ignored);
  };
  if (kept.empty() || fs::is_other(kept, ignored))
    return;
  // Several outputs may be appended to one open file.
  const std::optional<int> descriptor = descriptorNamedBy(kept);
  const bool isAddedTo = descriptor && *descriptor != STDIN_FILENO && isOpenForWriting(*descriptor);
  for (const fs::path &output : outputs)
    if (!output.empty() && !resolve(output).empty() && resolve(output) == resolve(kept) &&
        !(isAddedTo && isStream(output)))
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
