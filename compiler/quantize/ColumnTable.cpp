#include "compiler/quantize/ColumnTable.h"

#include <numeric>

using namespace mlir;

namespace f8c::compiler {
namespace {

constexpr int64_t any = ColumnTable::any;
/// The narrowest vector of any target.
constexpr int64_t vectorColumns = 16;

/// Returns the stride with which `columns` repeat after `period`, if they do.
std::optional<int64_t> findStride(ArrayRef<int64_t> columns, int64_t period) {
  std::optional<int64_t> stride;
  for (const auto [earlier, later] : llvm::zip(columns, columns.drop_front(period))) {
    if (earlier == any && later == any)
      continue;
    if (earlier == any || later < earlier || later - earlier != stride.value_or(later - earlier))
      return std::nullopt;
    stride = later - earlier;
  }
  return stride.value_or(0);
}

/// Replaces each `any` by the nearest column that lies a multiple of `distance` before it,
/// cyclically.
void fillFrom(MutableArrayRef<int64_t> columns, int64_t distance) {
  const int64_t period = std::ssize(columns);
  for (int64_t at = distance; period % distance == 0 && at < 2 * period; ++at)
    if (columns[at % period] == any)
      columns[at % period] = columns[(at - distance) % period];
}

} // namespace

ColumnTable ColumnTable::identity(int64_t width) {
  ColumnTable table;
  table.columns.resize(width);
  std::iota(table.columns.begin(), table.columns.end(), 0);
  return table;
}

ColumnTable ColumnTable::map(function_ref<int64_t(int64_t)> function) const {
  ColumnTable mapped = *this;
  for (int64_t &column : mapped.columns)
    column = column == any ? any : function(column);
  return mapped;
}

bool ColumnTable::isIdentity() const {
  return llvm::all_of(llvm::seq(width()),
                      [&](int64_t at) { return columns[at] == any || columns[at] == at; });
}

bool ColumnTable::isUnused() const { return std::ranges::max(columns) == any; }

std::optional<ColumnTable> ColumnTable::expandToRows(int64_t size) const {
  if (width() % size != 0)
    return std::nullopt;
  ColumnTable expanded = *this;
  for (int64_t first = 0; first < width(); first += size) {
    const MutableArrayRef<int64_t> segment = MutableArrayRef(expanded.columns).slice(first, size);
    const int64_t row = std::ranges::max(segment);
    if (llvm::any_of(segment, [&](int64_t each) { return each != any && each != row; }))
      return std::nullopt;
    if (row != any)
      std::iota(segment.begin(), segment.end(), row * size);
  }
  return expanded;
}

std::optional<ColumnTable> ColumnTable::merge(const ColumnTable &other) const {
  if (width() != other.width())
    return std::nullopt;
  ColumnTable merged = *this;
  for (auto [own, theirs] : llvm::zip_equal(merged.columns, other.columns)) {
    if (own != any && theirs != any && own != theirs)
      return std::nullopt;
    own = std::max(own, theirs);
  }
  return merged.findPeriod() ? std::optional(merged) : std::nullopt;
}

std::optional<ColumnTable::Periodic> ColumnTable::findPeriod() const {
  for (int64_t period = 1; period <= std::min(width(), maxPeriod); ++period) {
    const std::optional<int64_t> stride =
        width() % period == 0 ? findStride(columns, period) : std::nullopt;
    if (!stride)
      continue;
    Periodic found{llvm::to_vector(ArrayRef(columns).take_front(period)), *stride};
    fillFrom(found.columns, vectorColumns);
    fillFrom(found.columns, 1);
    return found;
  }
  return std::nullopt;
}

} // namespace f8c::compiler
