#pragma once

#include <functional>
#include <memory>
#include <type_traits>

namespace f8c {

/// The move-only owner of a C library's pointer handle. The destroy function is a value because
/// most of these libraries are opened at run time; what it returns is ignored.
template <typename Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, std::function<void(Pointer)>>;

} // namespace f8c
