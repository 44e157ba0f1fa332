#include "lib/support/Cache.h"

#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Shape.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

namespace f8c {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t maxEntryBytes = std::size_t(1) << 30;
constexpr std::size_t digestLength = 32;
constexpr std::uint32_t defaultMebibytes = 1024;
/// The folder may hold other files. Only those with this extension are ever removed.
constexpr std::string_view extension = ".f8c-cache";
/// An entry's size is rounded up to whole disk blocks, which also bounds the number of small
/// entries.
constexpr std::int64_t blockBytes = 4096;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<fs::path> cacheFolder() {
  for (auto [variable, below] :
       {std::pair{"F8C_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "f8c"}, {"HOME", ".cache/f8c"}})
    if (const char *value = std::getenv(variable); value && *value)
      return fs::path(value) / below;
  return std::nullopt;
}

std::int64_t boundInBytes() {
  const char *value = std::getenv("F8C_CACHE_MIB");
  std::uint32_t mebibytes = defaultMebibytes;
  if (const std::string_view text = value ? value : ""; !text.empty())
    if (const auto [end, error] = std::from_chars(text.begin(), text.end(), mebibytes);
        error != std::errc() || end != text.end())
      fail("expected F8C_CACHE_MIB to be a whole number of MiB, such as {}, but got '{}'",
           defaultMebibytes, text);
  return std::int64_t{mebibytes} << 20;
}

/// Reads an entry, which holds the digest of its code and then the code. Returns nothing if it is
/// missing or damaged.
std::optional<std::string> readEntry(const fs::path &path) try {
  const std::string entry = readFile(path, maxEntryBytes);
  std::string code = entry.substr(std::min(entry.size(), digestLength));
  return entry.starts_with(digest(code)) ? std::optional(std::move(code)) : std::nullopt;
} catch (const Error &) {
  return std::nullopt;
}

void writeEntry(const fs::path &path, std::string_view code) try {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  writeFile(path, {digest(code), code});
} catch (const Error &) {
  return;
}

/// Evicts the least recently used entries until the rest fit in `bound`. Other processes may be
/// trimming or reading at the same time. A reader either has the file open already, or misses.
void trim(const fs::path &folder, std::int64_t bound) {
  struct Entry {
    std::pair<std::time_t, long> used;
    std::int64_t bytes;
    std::string path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const std::string &path = file->path().native();
    if (struct stat facts{};
        path.ends_with(extension) && lstat(path.c_str(), &facts) == 0 && S_ISREG(facts.st_mode))
      entries.push_back({{facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec},
                         roundUp(facts.st_size, blockBytes),
                         path});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (std::int64_t total = 0; const Entry &entry : entries) {
    total += entry.bytes;
    if (total > bound)
      fs::remove(entry.path, error);
  }
}

} // namespace

std::string compileOnce(const std::vector<std::string_view> &key,
                        const std::function<std::string()> &compile) {
  const std::optional<fs::path> folder = cacheFolder();
  const std::int64_t bound = boundInBytes();
  if (!folder || bound == 0)
    return compile();
  std::string digests;
  for (std::string_view part : key)
    digests += digest(part);
  const fs::path path = *folder / digest(digests).append(extension);
  if (std::optional<std::string> code = readEntry(path)) {
    // Record the use in the modification time, since many file systems do not keep access times.
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return std::move(*code);
  }
  std::string code = compile();
  // An entry larger than the whole cache is not written, since it would evict all others.
  if (std::cmp_less_equal(digestLength + code.size(), bound))
    writeEntry(path, code);
  trim(*folder, bound);
  return code;
}

} // namespace f8c
