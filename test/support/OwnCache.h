#pragma once

#include "test/support/Model.h"

namespace f8c::test {

/// Gives each test an empty cache.
class OwnCache : public testing::Test {
protected:
  void SetUp() override { setenv("F8C_CACHE_DIR", folder.c_str(), 1); }
  void TearDown() override {
    setenv("F8C_CACHE_DIR", before.c_str(), 1);
    unsetenv("F8C_CACHE_MIB");
  }
  static void setBound(const char *mebibytes) { setenv("F8C_CACHE_MIB", mebibytes, 1); }

  const std::filesystem::path folder = scratchFolder() / "cache";

private:
  const char *const variable = std::getenv("F8C_CACHE_DIR");
  const std::string before = variable ? variable : "";
};

} // namespace f8c::test
