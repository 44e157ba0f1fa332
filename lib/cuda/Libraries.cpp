#include "lib/cuda/Libraries.h"

#include "lib/support/Fail.h"
#include "lib/support/Files.h"

#include <fmt/ranges.h>

#include <link.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace f8c::cuda {
namespace {

namespace fs = std::filesystem;

using Folders = std::vector<fs::path>;

/// The `site-packages` folders from which this process has loaded a library. Inside Python they
/// include PyTorch's, even if its virtual environment was never activated.
Folders loadedSitePackages() {
  Folders folders;
  dl_iterate_phdr(
      [](dl_phdr_info *object, std::size_t, void *found) {
        for (fs::path above = object->dlpi_name; above.has_filename(); above = above.parent_path())
          if (above.filename() == "site-packages" || above.filename() == "dist-packages")
            static_cast<Folders *>(found)->push_back(above);
        return 0;
      },
      &folders);
  return folders;
}

/// Returns the `sys.path` of the `python3` on the PATH, without the current folder. Python runs
/// only once for each process.
const Folders &pythonPath() {
  static const Folders &folders = *new Folders([] {
    constexpr const char *command = "python3 -c 'import sys; print(*sys.path, sep=chr(10))' 2>&-";
    // NOLINTNEXTLINE(bugprone-command-processor): the command is a constant.
    const Handle<std::FILE *> pipe(popen(command, "re"), &pclose);
    Folders found;
    std::istringstream lines(
        pipe ? readFile(fmt::format("/proc/self/fd/{}", fileno(pipe.get())), 1 << 20) : "");
    for (std::string line; std::getline(lines, line);)
      if (line.starts_with('/'))
        found.emplace_back(line);
    return found;
  }());
  return folders;
}

class LibrarySearch {
public:
  explicit LibrarySearch(const LibraryRequest &request) : request(request) {}

  std::optional<SharedLibrary> find(const std::vector<int> &majors) {
    for (const bool mustBeLoaded : {true, false})
      for (const int major : majors)
        if (!mustBeLoaded || SharedLibrary::isLoaded(nameOf(major)))
          if (std::optional<SharedLibrary> library = tryFile(nameOf(major)))
            return library;
    std::optional<SharedLibrary> library = findInPackages(loadedSitePackages(), majors);
    return library || majors.empty() ? std::move(library) : findInPackages(pythonPath(), majors);
  }

  [[noreturn]] void giveUp() const {
    fail("cannot load {} from this process, the library path or pip's nvidia-* packages: {}",
         request.need, fmt::join(findings, "; "));
  }

private:
  std::string nameOf(int major) const { return fmt::format("{}.{}", request.stem, major); }

  std::optional<SharedLibrary> findInPackages(const Folders &folders,
                                              const std::vector<int> &majors) {
    for (const fs::path &folder : folders)
      for (const int major : majors)
        // From CUDA 13 on, the toolkit's packages share one folder.
        for (const std::string &package : {fmt::format("cu{}", major), request.package}) {
          const fs::path file = folder / "nvidia" / package / "lib" / nameOf(major);
          if (std::error_code ignored; fs::exists(file, ignored))
            if (std::optional<SharedLibrary> library = tryFile(file))
              return library;
        }
    return std::nullopt;
  }

  std::optional<SharedLibrary> tryFile(const std::string &file) {
    if (!tried.insert(file).second)
      return std::nullopt;
    try {
      SharedLibrary library(file, request.need);
      const std::optional<std::string> objection = request.objection(library);
      if (!objection)
        return library;
      findings.push_back(fmt::format("{} {}", library.path().string(), *objection));
    } catch (const SharedLibrary::Unusable &error) {
      findings.push_back(error.reason);
    }
    return std::nullopt;
  }

  const LibraryRequest &request;
  std::set<std::string> tried;
  std::vector<std::string> findings;
};

} // namespace

SharedLibrary openLibrary(const LibraryRequest &request) {
  std::vector<int> preferred = request.majors, others;
  if (preferred.empty())
    for (const int served = driverVersion() / 1000; const int major : {13, 12})
      (served == 0 || major <= served ? preferred : others).push_back(major);
  LibrarySearch search(request);
  for (const std::vector<int> &majors : {preferred, others})
    if (std::optional<SharedLibrary> library = search.find(majors))
      return std::move(*library);
  search.giveUp();
}

// The driver stays loaded: it does not support being unloaded and loaded again.
int driverVersion() {
  static const int version = [] {
    try {
      static const SharedLibrary &driver = *new SharedLibrary("libcuda.so.1", "the NVIDIA driver");
      int served = 0;
      return driver.get<int(int *)>("cuDriverGetVersion")(&served) == 0 ? served : 0;
    } catch (const SharedLibrary::Unusable &) {
      return 0;
    }
  }();
  return version;
}

std::string spellVersion(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

} // namespace f8c::cuda
