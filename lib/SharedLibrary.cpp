#include "lib/SharedLibrary.h"

#include "lib/Fail.h"

#include <dlfcn.h>

namespace f8c {

SharedLibrary::SharedLibrary(const std::string &file, std::string need)
    : library(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL), &dlclose), need(std::move(need)) {
  if (!library)
    fail("cannot load {}: {}", this->need, dlerror());
}

void *SharedLibrary::find(const std::string &name) const {
  void *symbol = dlsym(library.get(), name.c_str());
  if (!symbol)
    fail("cannot use {}: it has no function '{}'", need, name);
  return symbol;
}

} // namespace f8c
