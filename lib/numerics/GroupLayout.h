/// Where the groups of a grouped linear layer lie in memory, for both host and device code.
///
/// Each group of rows is a matrix of its own, laid out as a dense layer's would be, with its own
/// padding and scales. So a dense kernel or GEMM serves a group once its pointers are moved.
///
/// A group's place follows from its number and its first row alone, with no prefix sum. Memory is
/// cut into *slots* of a fixed number of rows, and every group gets one spare slot. With slots of
/// 16 rows, groups of 20, 0 and 30 rows start at rows 0, 20 and 20, and so in slots 0, 2 and 3. A
/// launch deals out its tiles in the same way.
#pragma once

#include "lib/support/HostDevice.h"

namespace f8c {

/// A run of rows that one expert takes.
struct RowGroup {
  std::int64_t index = 0, first = 0, rows = 0;
};

/// Returns the first slot of the group with this number and first row. A group has at least one
/// slot, and enough for its rows.
F8C_HOST_DEVICE constexpr std::int64_t firstSlotOf(std::int64_t index, std::int64_t first,
                                                   std::int64_t slotRows) {
  return (first / slotRows) + index;
}

/// The places of the groups' matrices in one buffer:
///
///                              granuleBytes    groupBytes
///   rows, with no gaps         a row's         0
///   slots of `granule` rows    a slot's        a slot's
///   one size for each group    0               that size
struct GroupStrides {
  F8C_HOST_DEVICE std::int64_t offsetOf(const RowGroup &group) const {
    return (group.first / granule * granuleBytes) + (group.index * groupBytes);
  }

  std::int64_t granule = 1, granuleBytes = 0, groupBytes = 0;
};

/// Returns the memory that one amax history takes, and so the stride between those of groups: a
/// header of 32 bytes and `length` amaxes, in whole units of 256 bytes.
F8C_HOST_DEVICE constexpr std::int64_t historyBytes(std::int64_t length) {
  return (32 + (4 * length) + 255) / 256 * 256;
}

} // namespace f8c
