#pragma once

#include "dialects/Mlir.h"

#include <vector>

namespace f8c::compiler {

/// For each column of a view, the column of its source that it shows. A column that no user looks
/// at is `any`.
class ColumnTable {
public:
  static constexpr int64_t any = -1;
  /// A target looks up one period of a table in its code, so periods must be short.
  static constexpr int64_t maxPeriod = 512;

  /// A table that repeats `columns`, and moves them by `stride` each time.
  struct Periodic {
    llvm::SmallVector<int64_t> columns;
    int64_t stride;
  };

  static ColumnTable identity(int64_t width);

  int64_t width() const { return std::ssize(columns); }
  /// Returns the table with `function` applied to each column that is not `any`.
  ColumnTable map(llvm::function_ref<int64_t(int64_t)> function) const;
  /// Returns whether each column is `any` or its own number.
  bool isIdentity() const;
  /// Returns whether every column is `any`.
  bool isUnused() const;

  /// For a table over one value of each row of `size` columns, returns the table that shows those
  /// whole rows. Returns nothing unless each aligned segment of `size` columns shows one row.
  std::optional<ColumnTable> expandToRows(int64_t size) const;
  /// Returns one table that serves for both, if they agree and it has a short period.
  std::optional<ColumnTable> merge(const ColumnTable &other) const;
  /// Returns the shortest period, if there is one up to `maxPeriod`. Each `any` is replaced by the
  /// column of a neighbour, in a way that lets vectors of columns keep a common pattern. The table
  /// must not be unused.
  std::optional<Periodic> findPeriod() const;

private:
  std::vector<int64_t> columns;
};

} // namespace f8c::compiler
