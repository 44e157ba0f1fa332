#include "test/fuzz/Fuzzer.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  f8c::test::attempt([&] { f8c::test::fuzz({reinterpret_cast<const char *>(data), size}); });
  return 0;
}
