#pragma once

#include "lib/support/Handle.h"

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace f8c {

/// Reads a whole file or pipe, and refuses one of more than `limit` bytes.
std::string readFile(const std::filesystem::path &path, std::size_t limit);

/// Reads a whole file or pipe, whose limit depends on its kind: `limitFor` is given the bytes read
/// so far. Standard input is read from where it stands, and may be a socket.
std::string readInput(const std::filesystem::path &path,
                      const std::function<std::size_t(std::string_view)> &limitFor);

/// The descriptor of this process that `path` names, through any symbolic links: 1 for /dev/stdout,
/// /dev/fd/1 and /proc/self/fd/1.
std::optional<int> descriptorNamedBy(const std::filesystem::path &path);

/// Whether `writeFile` adds to `path` instead of replacing it: true for a device, a pipe, the name
/// of a descriptor, and a file that standard output or standard error is redirected to.
bool isStream(const std::filesystem::path &path);

/// Whether `path` is the file, pipe or device that `descriptor` is open on.
bool isOpenAs(const std::filesystem::path &path, int descriptor);

/// Writes `parts` to a file beside `path` and renames it, so that `path` is never half written.
/// When it returns, the file is on the disk.
///
/// A stream, which a rename would destroy, is written directly. The bytes follow whatever the
/// process has printed so far, and nothing is truncated.
///
/// A killed process leaves its draft behind. A later write to that folder removes it, once nothing
/// has been written to it for an hour.
void writeFile(const std::filesystem::path &path, const std::vector<std::string_view> &parts);

/// Throws unless `writeFile` could write each path now, and changes none. Empty paths stand for no
/// file.
void checkWritable(const std::vector<std::filesystem::path> &paths);

/// Throws if writing one of `outputs` would replace the regular file `kept`, which need not exist
/// yet. Empty paths stand for no file.
void refuseToReplace(const std::filesystem::path &kept,
                     const std::vector<std::filesystem::path> &outputs);

/// A read-only mapping of a regular file, for files of which only a part may be needed.
class MappedFile {
public:
  explicit MappedFile(const std::filesystem::path &path);
  std::string_view bytes() const { return {static_cast<const char *>(mapping.get()), size}; }

private:
  Handle<void *> mapping;
  std::size_t size = 0;
};

/// A file with no name that lives in memory, for libraries that only take paths.
class MemoryFile {
public:
  explicit MemoryFile(std::string_view contents);
  /// Valid, and different from that of any other memory file, while this object lives.
  std::string path() const;

private:
  Handle<std::FILE *> file;
};

} // namespace f8c
