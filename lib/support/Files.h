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

/// Returns the descriptor of this process that `path` names, through any symbolic links: 1 for
/// /dev/stdout, /dev/fd/1 and /proc/self/fd/1.
std::optional<int> descriptorNamedBy(const std::filesystem::path &path);

/// Whether `writeFile` appends to `path` instead of replacing it: true for a device, a pipe, the
/// name of a descriptor, and a file that standard output or standard error is redirected to.
bool isStream(const std::filesystem::path &path);

/// Whether `path` is the file, pipe or device that `descriptor` is open on.
bool isOpenAs(const std::filesystem::path &path, int descriptor);

/// Replaces `path` atomically and durably: writes `parts` to a temporary *draft* in the same
/// folder, syncs it, and renames it.
///
/// A stream, which a rename would destroy, is written directly. The bytes follow whatever the
/// process has printed so far, and nothing is truncated.
///
/// A killed process leaves its draft behind. A later write to that folder removes drafts that have
/// not been modified for an hour.
void writeFile(const std::filesystem::path &path, const std::vector<std::string_view> &parts);

/// Throws unless `writeFile` could write each path now. It modifies no file, and ignores empty
/// paths.
void checkWritable(const std::vector<std::filesystem::path> &paths);

/// Throws if writing one of `outputs` would replace the regular file `kept`, which need not exist
/// yet. Empty paths are ignored.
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

/// An anonymous file in memory, for libraries that only take paths.
class MemoryFile {
public:
  explicit MemoryFile(std::string_view contents);
  /// Returns a path that is valid, and unique among memory files, while this object lives.
  std::string path() const;

private:
  Handle<std::FILE *> file;
};

} // namespace f8c
