#pragma once

#include "runtime/alias/Overlap.h"

#include <algorithm>
#include <map>
#include <memory_resource>

namespace f8c::runtime {

/// An index of tagged views, searchable by the memory that they cover. The nodes of removed entries
/// are reused, so a steady-state training step allocates nothing.
template <typename Tag>
class ViewIndex {
  struct Item {
    TensorView view;
    std::uintptr_t end;
    Tag tag;
  };
  using Items = std::pmr::multimap<std::uintptr_t, Item>;

public:
  /// A handle that stays valid until its entry is removed.
  using Entry = Items::const_iterator;

  Entry add(const TensorView &view, Tag tag) {
    const auto [begin, end] = rangeOf(view);
    longest = std::max(items.empty() ? 0 : longest, end - begin);
    return items.emplace(begin, Item{.view = view, .end = end, .tag = tag});
  }
  void remove(Entry entry) { items.erase(entry); }

  /// Calls `visit` with the tag of each entry that has a byte in common with `view`.
  template <typename Visit>
  void forEachOverlapping(const TensorView &view, Visit visit) const {
    const auto [begin, end] = rangeOf(view);
    for (auto item = items.lower_bound(begin - std::min(begin, longest));
         item != items.end() && item->first < end; ++item)
      if (item->second.end > begin && overlap(item->second.view, view))
        visit(item->second.tag);
  }

private:
  std::pmr::unsynchronized_pool_resource nodes;
  /// Keyed by each view's lowest address.
  Items items{&nodes};
  /// No entry spans more bytes, which bounds how far below a view an overlapping one can start.
  std::uintptr_t longest = 0;
};

} // namespace f8c::runtime
