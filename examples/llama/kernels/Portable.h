#pragma once

/// Each of the trainer's kernels is written once, for the host compiler and for NVRTC. A kernel is
/// a struct of arguments, whose `operator()` does one item of work. Items are independent, and no
/// kernel uses atomics, so every run gives the same bits. If an item is a loop, `cost` gives about
/// how many elements it reads.

#ifdef __CUDACC__
#define PORTABLE __device__ __forceinline__
#else
#include <cmath>
#define PORTABLE inline
#endif

using Index = long long;
