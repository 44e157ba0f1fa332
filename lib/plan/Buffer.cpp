#include "lib/plan/Buffer.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

#include <algorithm>

namespace f8c {

std::int64_t Extent::at(const Dims &values) const {
  Shape factors = {factor};
  for (const std::uint32_t dim : dims)
    factors.append(values[dim]);
  return ceilDiv(factors.elements(), divisor);
}

std::vector<std::string> HistorySpec::namesFor(std::string_view cast) const {
  std::vector<std::string> names(count());
  for (std::int64_t index = 0; index < count(); ++index)
    names[index] = groups == 0 ? std::string(cast) : nameInGroup(cast, index);
  return names;
}

std::string nameInGroup(std::string_view name, std::int64_t index) {
  return fmt::format("{}[{}]", name, index);
}

std::size_t Buffer::offsetOf(const RowGroup &group, const Dims &dims) const {
  return groups ? groups->strides.offsetOf(group) : byteSize(type, {group.first, columns.at(dims)});
}

std::size_t Buffer::bytesAt(const Dims &dims) const {
  if (groups) {
    const auto [granule, granuleBytes, groupBytes] = groups->strides;
    const std::int64_t granules = ceilDiv(groups->rows.at(dims), granule);
    return Shape{granules, granuleBytes}.elements() + (groups->count * groupBytes);
  }
  return byteSize(
      type, {roundUp(rows.at(dims), padding) + spareRows, roundUp(columns.at(dims), padding)});
}

Shape Buffer::shapeAt(const Dims &dims) const {
  Shape sizes;
  for (const std::int64_t size : shape)
    sizes.append(size < 0 ? dims[-1 - size] : size);
  return sizes;
}

void Buffer::matchShape(const Shape &given, Dims &dims) const {
  const Shape known = shapeAt(dims);
  for (std::size_t axis = 0; axis < std::min(given.rank(), known.rank()); ++axis)
    if (known[axis] == Shape::dynamic)
      dims[-1 - shape[axis]] = std::max<std::int64_t>(given[axis], 0);
  if (given != shapeAt(dims))
    fail("expected {} to have shape {}, but got {}", describe(), toString(known), toString(given));
}

std::string Buffer::describe() const {
  constexpr std::array kinds = {"",        "argument",        "parameter",
                                "result",  "the gradient of", "the gradient of",
                                "history", "history",         "history"};
  if (role == Role::Temporary || role > Role::UsedAmax)
    return name;
  return fmt::format("{} '{}'", kinds.at(static_cast<std::size_t>(role)), name);
}

} // namespace f8c
