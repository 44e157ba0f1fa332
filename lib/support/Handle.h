#pragma once

#include <functional>
#include <memory>
#include <type_traits>

namespace f8c {

/// The move-only owner of a C library's pointer handle. The deleter is a run-time value because
/// most of these libraries are opened with `dlopen`. Its return value is ignored.
template <typename Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, std::function<void(Pointer)>>;

} // namespace f8c
