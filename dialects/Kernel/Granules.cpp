#include "dialects/Kernel/Granules.h"

#include <numeric>

using namespace mlir;

namespace f8c::kernel {
namespace {

/// Fills in `granules` for this size and span, and returns whether they give the load's columns.
bool tryGranules(LoadOp load, int64_t size, int64_t span, Granules &granules) {
  const ArrayRef<int64_t> columns = load.getShuffleAttr().asArrayRef();
  const int64_t period = std::ssize(columns), stride = load.getStrideAttr().getInt();
  const int64_t covered = std::lcm(period, size);
  granules.span = span;
  granules.stride = covered / period * stride;
  granules.pattern.clear();
  granules.offsets.clear();
  if (windowOf(load).width % span != 0 || granules.stride % span != 0)
    return false;

  for (int64_t column = 0; column < covered; ++column) {
    const int64_t source = (column / period * stride) + columns[column % period];
    if (column % size == 0)
      granules.offsets.push_back(source / span * span);
    const int64_t within = source - granules.offsets.back();
    if (column < size)
      granules.pattern.push_back(within);
    if (within < 0 || within >= span || within != granules.pattern[column % size])
      return false;
  }
  return true;
}

} // namespace

Granules::Granules(LoadOp load, int64_t lanes) {
  const int64_t columns = load->getParentOfType<FuncOp>().getColumnsAttr().getInt();
  for (int64_t size = std::gcd(columns, lanes); size > 0; size /= 2)
    for (int64_t each = 1; each <= size; each *= 2)
      if (tryGranules(load, size, each, *this))
        return;
}

} // namespace f8c::kernel
