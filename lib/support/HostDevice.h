#pragma once

/// Support for headers that both the host compiler and NVRTC compile. Such a header is C++17, and
/// includes no standard header on the device, since NVRTC has none.

#ifdef __CUDACC__
#define F8C_HOST_DEVICE __device__ __forceinline__
namespace std {
using int64_t = long;
} // namespace std
#else
#define F8C_HOST_DEVICE
#include <compare>
#include <cstdint>
#endif
