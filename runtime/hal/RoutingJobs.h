#pragma once

/// The arguments of the builtin kernels that make groups, for both host and device code.

#include "f8c/DType.h"
#include "lib/support/HostDevice.h"

namespace f8c::runtime {

/// The most ends in a table.
constexpr int maxEnds = 4096;

/// A list of i32 or i64.
struct IndexList {
  F8C_HOST_DEVICE std::int64_t at(std::int64_t position) const {
    return type == DType::I32 ? static_cast<const int *>(first)[position * stride]
                              : static_cast<const std::int64_t *>(first)[position * stride];
  }

  const void *first;
  std::int64_t count;
  DType type;
  std::int64_t stride = 1;
};

/// The first element of a list that is out of range. `position` is negative if there is none.
struct RoutingFault {
  std::int64_t position, value;
};

/// What a kernel that makes groups tells the host.
struct EndsReport {
  RoutingFault fault;
  int ends[maxEnds];
};

/// The work of `builtin::CheckEnds`. `report` may be null.
struct CheckEndsJob {
  F8C_HOST_DEVICE bool isFaulty(std::int64_t index) const {
    return from.at(index) > rows || from.at(index) < (index == 0 ? 0 : from.at(index - 1));
  }

  int *to;
  IndexList from;
  std::int64_t rows;
  EndsReport *report = nullptr;
};

/// The work of `builtin::Route`. Any output may be null.
struct RouteJob {
  F8C_HOST_DEVICE bool isFaulty(std::int64_t choice) const {
    return choice < 0 || choice >= experts + (allowNone ? 1 : 0);
  }
  /// Returns the group of a choice, which is the one after the last end if it names no expert.
  F8C_HOST_DEVICE int groupOf(std::int64_t choice) const {
    return choice < 0 || choice >= experts ? experts : static_cast<int>(choice);
  }

  int *ends, *sources, *places;
  IndexList choices;
  int experts;
  bool allowNone;
  EndsReport *report = nullptr;
};

} // namespace f8c::runtime
