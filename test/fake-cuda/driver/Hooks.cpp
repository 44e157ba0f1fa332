/// What a kernel calls before each access, under the names that GCC's -fsanitize=thread gives them.

#include "test/fake-cuda/device/Abi.h"

using namespace f8c::fake;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void __tsan_init() {}

// GCC also uses the 16-byte ones for structs that are aligned to 8. Vectors check themselves.
#define F8C_HOOKS(verb, access)                                                                    \
  void __tsan_##verb##1(const void *at) { checkAccess(at, 1, 1, access); }                         \
  void __tsan_##verb##2(const void *at) { checkAccess(at, 2, 2, access); }                         \
  void __tsan_##verb##4(const void *at) { checkAccess(at, 4, 4, access); }                         \
  void __tsan_##verb##8(const void *at) { checkAccess(at, 8, 8, access); }                         \
  void __tsan_##verb##16(const void *at) { checkAccess(at, 16, 8, access); }                       \
  void __tsan_##verb##_range(const void *at, Size bytes) { checkAccess(at, bytes, 1, access); }
F8C_HOOKS(read, Access::Read)
F8C_HOOKS(write, Access::Write)
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
