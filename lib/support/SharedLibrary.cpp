#include "lib/support/SharedLibrary.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

namespace f8c {

SharedLibrary::SharedLibrary(const std::string &file, std::string need)
    : library(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL), &dlclose), need(std::move(need)) {
  if (!library)
    throw Unusable(this->need, dlerror());
}

bool SharedLibrary::isLoaded(const std::string &name) {
  return Handle<void *>(dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD), &dlclose) != nullptr;
}

std::filesystem::path SharedLibrary::path() const {
  const link_map *loaded = nullptr;
  dlinfo(library.get(), RTLD_DI_LINKMAP, static_cast<void *>(&loaded));
  return loaded->l_name;
}

std::string SharedLibrary::identity() const {
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(path(), ignored);
  return fmt::format("{} {}", path().string(), written.time_since_epoch().count());
}

void *SharedLibrary::find(const std::string &name) const {
  void *symbol = dlsym(library.get(), name.c_str());
  if (!symbol)
    throw Unusable(need, fmt::format("{} has no function '{}'", path().string(), name));
  return symbol;
}

} // namespace f8c
