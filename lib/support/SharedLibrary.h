#pragma once

#include "f8c/Error.h"
#include "lib/support/Handle.h"

#include <filesystem>
#include <string>

namespace f8c {

/// A library opened with `dlopen`, and closed on destruction. The owners of CUDA's libraries are
/// leaked on purpose, because a user's global `Context` may outlive every static.
class SharedLibrary {
public:
  /// Thrown if the library does not load, or lacks a function.
  struct Unusable : Error {
    Unusable(const std::string &need, const std::string &reason)
        : Error("cannot load " + need + ": " + reason), reason(reason) {}

    std::string reason;
  };

  /// Opens `file`. `need` describes the library in error messages, such as "the NVIDIA driver".
  SharedLibrary(const std::string &file, std::string need);

  /// Whether the process already has a library of this name.
  static bool isLoaded(const std::string &name);

  /// Throws if the library lacks `name`.
  template <typename Function>
  Function *get(const std::string &name) const {
    return reinterpret_cast<Function *>(find(name));
  }

  std::filesystem::path path() const;
  /// Returns the library's path and modification time, which distinguish builds of one version.
  std::string identity() const;

private:
  void *find(const std::string &name) const;

  Handle<void *> library;
  std::string need;
};

/// Declares a member that points to the function `name`. The class must have an earlier member
/// `library`, which is a `SharedLibrary`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the macro is a declaration.
#define F8C_IMPORT(name) decltype(::name) *name = library.get<decltype(::name)>(#name)

} // namespace f8c
