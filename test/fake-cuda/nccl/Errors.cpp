#include "test/fake-cuda/nccl/Errors.h"

#include <array>
#include <mutex>

namespace f8c::fake {
namespace {

std::mutex mutex;
auto &last = *new std::string;

} // namespace

ncclResult_t recordError(const NcclRefusal &refusal, std::string_view where) {
  const std::scoped_lock lock(mutex);
  last = refusal.what();
  return refusal.report(where);
}

std::string lastError() {
  const std::scoped_lock lock(mutex);
  return last;
}

} // namespace f8c::fake

const char *ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array<const char *, ncclNumResults> texts = {
      "no error",       "unhandled cuda error", "unhandled system error",
      "internal error", "invalid argument",     "invalid usage",
      "remote error",   "operation in progress"};
  return static_cast<unsigned>(result) < texts.size() ? texts[result] : "unknown result code";
}
