/// The assignment of a launch's blocks to groups of rows, which each block then treats as the whole
/// matrix. Only the device knows the sizes of the groups.
#pragma once

#include "compiler/codegen/cuda/device/Launch.cuh"
#include "lib/numerics/GroupLayout.h"

namespace f8c {

/// `Count` groups that share out `rows` rows. If `ends` is null, they are equally high. Otherwise
/// the rows after the last end are one more group, with the number `Count`.
template <int Count>
struct Groups {
  /// Gives every group as many blocks, and makes `worker` the block's position among its group's.
  template <bool HasEnds>
  F8C_DEVICE RowGroup shareEvenly(Worker &worker) const {
    const unsigned each = worker.count / (HasEnds ? Count + 1 : Count), index = worker.index / each;
    worker = {worker.index % each, each};
    if constexpr (HasEnds)
      return at(index);
    else
      return {index, rows / Count * index, rows / Count};
  }

  /// Gives every group a block for each of its tiles, and at least one row of them. A block in a
  /// spare slot gets a position past its group's count.
  template <int TileRows, unsigned Strips>
  F8C_DEVICE RowGroup shareByRows(Worker &worker) const {
    const auto firstBlockOf = [&](unsigned index) -> unsigned {
      return firstSlotOf(index, startOf(index), TileRows) * Strips;
    };
    unsigned index = 0;
    for (unsigned candidates = Count + 1; candidates > 1; candidates -= candidates / 2)
      if (firstBlockOf(index + candidates / 2) <= worker.index)
        index += candidates / 2;
    const RowGroup group = at(index);
    const unsigned bands = group.rows > 0 ? (group.rows + TileRows - 1) / TileRows : 1;
    worker = {worker.index - firstBlockOf(index), bands * Strips};
    return group;
  }

  /// Both return the address of a group's matrix, by the three numbers of a `GroupStrides`. The
  /// rows after the last end have no matrices of their own: they read the first group's, and write
  /// none.
  template <Index Granule, Index GranuleBytes, Index GroupBytes, typename T>
  static F8C_DEVICE const T *move(const T *from, const RowGroup &group) {
    const GroupStrides strides = {Granule, GranuleBytes, GroupBytes};
    const Index offset = GroupBytes != 0 && group.index == Count ? 0 : strides.offsetOf(group);
    return reinterpret_cast<const T *>(reinterpret_cast<const char *>(from) + offset);
  }
  template <Index Granule, Index GranuleBytes, Index GroupBytes, typename T>
  static F8C_DEVICE T *move(T *to, const RowGroup &group) {
    if (!to || (GroupBytes != 0 && group.index == Count))
      return nullptr;
    return const_cast<T *>(
        move<Granule, GranuleBytes, GroupBytes>(static_cast<const T *>(to), group));
  }

  F8C_DEVICE unsigned startOf(unsigned index) const {
    return index == 0 ? 0 : ends[index - 1].value;
  }
  F8C_DEVICE RowGroup at(unsigned index) const {
    const Index first = startOf(index);
    return {index, first, (index == Count ? rows : ends[index].value) - first};
  }

  const I32 *ends;
  Index rows;
};

} // namespace f8c
