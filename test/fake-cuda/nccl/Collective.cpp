#include "test/fake-cuda/nccl/Collective.h"

#include "test/fake-cuda/device/Abi.h"
#include "test/fake-cuda/driver/AddressSpace.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace f8c::fake {
namespace {

using enum Collective::Kind;

/// In the order of their enums.
constexpr std::array kindNames = {"ncclAllGather", "ncclReduceScatter", "ncclAllReduce"};
constexpr std::array<std::pair<const char *, std::size_t>, 12> types = {{{"ncclInt8", 1},
                                                                         {"ncclUint8", 1},
                                                                         {"ncclInt32", 4},
                                                                         {"ncclUint32", 4},
                                                                         {"ncclInt64", 8},
                                                                         {"ncclUint64", 8},
                                                                         {"ncclFloat16", 2},
                                                                         {"ncclFloat32", 4},
                                                                         {"ncclFloat64", 8},
                                                                         {"ncclBfloat16", 2},
                                                                         {"ncclFloat8e4m3", 1},
                                                                         {"ncclFloat8e5m2", 1}}};

/// Combines one element into another.
using Hop = void (*)(char *total, const char *next);

template <typename T, auto combine>
void hop(char *total, const char *next) {
  T a, b;
  std::memcpy(&a, total, sizeof a);
  std::memcpy(&b, next, sizeof b);
  a = static_cast<T>(combine(a, b));
  std::memcpy(total, &a, sizeof a);
}

constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr auto larger = [](auto a, auto b) { return std::max(a, b); };
constexpr auto largerNumber = [](auto a, auto b) { return std::fmax(a, b); };

template <Format format, auto combine>
unsigned rounded(unsigned a, unsigned b) {
  return narrow(format, combine(widen(format, a), widen(format, b)));
}

template <auto combine>
Hop floatHop(ncclDataType_t type) {
  switch (type) {
  case ncclFloat16:
    return hop<std::uint16_t, rounded<Format::F16, combine>>;
  case ncclBfloat16:
    return hop<std::uint16_t, rounded<Format::BF16, combine>>;
  case ncclFloat32:
    return hop<float, combine>;
  case ncclFloat64:
    return hop<double, combine>;
  default:
    return nullptr;
  }
}

/// Null if the reduction is not modelled.
Hop hopOf(ncclRedOp_t op, ncclDataType_t type) {
  if (op != ncclMax)
    return op == ncclSum ? floatHop<add>(type) : nullptr;
  if (type == ncclInt32)
    return hop<std::int32_t, larger>;
  return type == ncclUint32 ? hop<std::uint32_t, larger> : floatHop<largerNumber>(type);
}

/// How many times `count` elements each buffer holds.
std::size_t inputBlocks(const Collective &job) { return job.kind == ReduceScatter ? job.ranks : 1; }
std::size_t outputBlocks(const Collective &job) { return job.kind == AllGather ? job.ranks : 1; }

} // namespace

std::size_t bytesOf(ncclDataType_t type) {
  return static_cast<unsigned>(type) < types.size() ? types[type].second : 0;
}

void Collective::check() const {
  const std::size_t width = bytesOf(type), block = count * width;
  require(width != 0, ncclInvalidArgument, "type {} is unknown", static_cast<int>(type));
  require(kind == AllGather || hopOf(op, type), ncclInvalidArgument,
          "reduction {} of {} is not modelled", static_cast<int>(op), types[type].first);
  require(count <= SIZE_MAX / width / ranks, ncclInvalidArgument, "{} elements are too many",
          count);
  require(!stream->captured && !stream->blockingCapture(), ncclInvalidUsage,
          "a collective in a capture is not modelled");
  if (count == 0)
    return;

  auto checkBuffer = [&](const char *name, const void *start, std::size_t bytes) {
    require(AddressSpace::get().holds(start, bytes, stream->context.device), ncclInvalidArgument,
            "the {} buffer, {} bytes at {}, is not within one allocation", name, bytes, start);
    require(reinterpret_cast<std::uintptr_t>(start) % width == 0, ncclInvalidArgument,
            "the {} buffer is not aligned to {} bytes", name, width);
  };
  const std::size_t inputBytes = inputBlocks(*this) * block,
                    outputBytes = outputBlocks(*this) * block;
  checkBuffer("send", input, inputBytes);
  checkBuffer("receive", output, outputBytes);
  const bool isInPlace = input + (kind == ReduceScatter ? rank * block : 0) ==
                         output + (kind == AllGather ? rank * block : 0);
  require(isInPlace || input + inputBytes <= output || output + outputBytes <= input,
          ncclInvalidArgument, "the buffers overlap, but not as an operation in place does");
}

std::string Collective::subject() const {
  const char *reduction = op == ncclSum ? ", ncclSum" : ", ncclMax";
  return fmt::format("{}({}, {}{})", kindNames[static_cast<int>(kind)], count, types[type].first,
                     kind == AllGather ? "" : reduction);
}

void Collective::openBuffers() const {
  const std::size_t block = count * bytesOf(type);
  const int device = stream->context.device;
  AddressSpace::get().open(input, inputBlocks(*this) * block, device, "a collective's input");
  AddressSpace::get().open(output, outputBlocks(*this) * block, device, "a collective's output");
}

void Collective::pack(std::span<char> message) {
  const std::size_t width = bytesOf(type), blocks = inputBlocks(*this);
  packed = std::min(count - done, message.size() / width / blocks);
  for (std::size_t block = 0; block < blocks; ++block)
    std::memcpy(&message[block * packed * width], input + (((block * count) + done) * width),
                packed * width);
}

void Collective::spoil() {
  const std::size_t width = bytesOf(type);
  for (std::size_t block = 0; block < outputBlocks(*this); ++block)
    std::memset(output + (((block * count) + done) * width), 0x3c, (count - done) * width);
  done = count;
}

void Collective::unpack(std::span<const char *const> messages) {
  const std::size_t width = bytesOf(type), first = std::exchange(done, done + packed);
  if (kind == AllGather) {
    for (int peer = 0; peer < ranks; ++peer)
      std::memcpy(output + (((peer * count) + first) * width), messages[peer], packed * width);
    return;
  }
  // An element goes round the ring, and ends at the rank whose shard it is in.
  const Hop combine = hopOf(op, type);
  const std::size_t shard = (count + ranks - 1) / ranks;
  for (std::size_t i = 0; i < packed; ++i) {
    const std::size_t last = kind == ReduceScatter ? rank : (first + i) / shard;
    const std::size_t offset = ((kind == ReduceScatter ? rank * packed : 0) + i) * width;
    char *total = output + ((first + i) * width);
    std::memcpy(total, messages[(last + 1) % ranks] + offset, width);
    for (int step = 2; step <= ranks; ++step)
      combine(total, messages[(last + step) % ranks] + offset);
  }
}

} // namespace f8c::fake
