#pragma once

#include "lib/Handle.h"

#include <string>

namespace f8c {

/// A library opened at run time. A table of a CUDA library's functions is never destroyed, because
/// a user's global `Context` may outlive every static.
class SharedLibrary {
public:
  /// `need` tells the user what is wanted if this fails, such as "cuBLASLt from CUDA 13".
  SharedLibrary(const std::string &file, std::string need);

  /// Throws if the library lacks `name`.
  template <typename Function>
  Function *get(const std::string &name) const {
    return reinterpret_cast<Function *>(find(name));
  }

  /// Its file and when that was written, which tell builds of one version apart.
  std::string identity() const;

private:
  void *find(const std::string &name) const;

  Handle<void *> library;
  std::string need;
};

/// Declares a member that points to the function `name` of the earlier member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration.
#define F8C_IMPORT(name) decltype(::name) *name = library.get<decltype(::name)>(#name)

} // namespace f8c
