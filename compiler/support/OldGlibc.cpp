/// Debian's static LLVM calls this one function of glibc 2.36. With it, a program that is linked
/// statically also starts on Ubuntu 22.04, which many machines with GPUs run.

#include <cstdint>
#include <cstdlib>
#include <unistd.h>

extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  if (getentropy(&value, sizeof value) != 0)
    std::abort();
  return value;
}
