#include "lib/SharedLibrary.h"

#include "lib/Fail.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

namespace f8c {

SharedLibrary::SharedLibrary(const std::string &file, std::string need)
    : library(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL), &dlclose), need(std::move(need)) {
  if (!library)
    fail("cannot load {}: {}", this->need, dlerror());
}

std::string SharedLibrary::identity() const {
  const link_map *loaded = nullptr;
  dlinfo(library.get(), RTLD_DI_LINKMAP, static_cast<void *>(&loaded));
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(loaded->l_name, ignored);
  return fmt::format("{} {}", loaded->l_name, written.time_since_epoch().count());
}

void *SharedLibrary::find(const std::string &name) const {
  void *symbol = dlsym(library.get(), name.c_str());
  if (!symbol)
    fail("cannot use {}: it has no function '{}'", need, name);
  return symbol;
}

} // namespace f8c
