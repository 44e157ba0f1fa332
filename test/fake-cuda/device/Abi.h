// What a kernel that was compiled for the host shares with the driver stand-in. Both compile this
// file, so it includes nothing.
#pragma once

namespace f8c::fake {

using Size = decltype(sizeof 0);

struct Index3 {
  unsigned x, y, z;
};

/// A module exports one as `fakeKernel_<name>` for each kernel.
struct Kernel {
  /// Takes the arguments one after another, each in a whole number of `argumentSlot`s.
  void (*run)(const char *arguments);
  /// It ends with a zero.
  const Size *argumentBytes;
  unsigned maxThreads;
  /// The blocks of a cluster, which lie along x.
  unsigned clusterBlocks;
};
constexpr Size argumentSlot = 16;

/// A module exports one as `fakeSegments`. Its zero-filled statics are its shared memory.
struct Segments {
  char *constants, *shared, *end;
};

enum class Access : unsigned char { Read, Write, Atomic };
enum class Format : unsigned char { BF16, F16, E4M3, E5M2 };

#pragma GCC visibility push(default)

/// To nearest even. Float8 saturates, and every NaN gets one code, as in `cvt.rn[.satfinite]`.
[[gnu::const]] unsigned narrow(Format format, float value);
[[gnu::const]] float widen(Format format, unsigned code);

// The rest act for the running thread of a kernel, and end its launch if it breaks a rule.

void checkAccess(const void *address, Size bytes, Size alignment, Access access);
/// `line` tells barriers apart.
void waitForBlock(int line);
/// Waits for the lanes of `mask`, and returns those that took part. `all` gets what each of the 32
/// gave, and poison for the others.
unsigned exchangeInWarp(unsigned mask, unsigned value, unsigned *all);
/// Unlike an exchange, it orders memory accesses.
void waitForWarp(unsigned mask);
void waitForCluster(bool ordersMemory);
/// Sets the word that lies at `address` in the shared memory of the cluster's block `rank`.
void writeInCluster(void *address, unsigned rank, unsigned word);
[[noreturn]] void trap();

#pragma GCC visibility pop

} // namespace f8c::fake
