#include "lib/Cache.h"

#include "lib/Fail.h"
#include "lib/Files.h"

#include <xxhash.h>

#include <optional>

namespace f8c {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t maxEntryBytes = std::size_t(1) << 30;
constexpr std::size_t digestLength = 32;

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

/// An entry is the digest of its code, then the code.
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

} // namespace

std::string compileOnce(const std::vector<std::string_view> &key,
                        const std::function<std::string()> &compile) {
  const std::optional<fs::path> folder = cacheFolder();
  if (!folder)
    return compile();
  std::string digests;
  for (std::string_view part : key)
    digests += digest(part);
  const fs::path path = *folder / digest(digests);
  if (std::optional<std::string> code = readEntry(path))
    return *code;
  std::string code = compile();
  writeEntry(path, code);
  return code;
}

} // namespace f8c
