#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <cstring>
#include <map>

namespace f8c::fake {

constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE,
                         unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

/// A descriptor of any kind. Like the real ones, it checks the size of a value and nothing else.
class Attributes {
public:
  struct Value {
    std::size_t bytes;
    std::int64_t bits = 0;
  };

  explicit Attributes(std::map<int, Value> defaults) : values(std::move(defaults)) {}

  /// Refuses a null handle.
  static Attributes &of(const void *handle);

  void set(int attribute, const void *from, std::size_t bytes);
  void get(int attribute, void *to, std::size_t bytes, std::size_t *written) const;

  template <typename T = std::int32_t>
  T as(int attribute) const {
    T value{};
    get(attribute, static_cast<void *>(&value), sizeof(T), nullptr);
    return value;
  }

private:
  std::map<int, Value> values;
};

} // namespace f8c::fake
