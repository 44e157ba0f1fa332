#pragma once

/// Models with experts, and routings for them.

#include "test/support/Model.h"

namespace f8c::test {

/// `y = grouped_linear(x, w, ends, b)` over dynamic rows of bf16, with i32 ends.
std::string groupedText(std::int64_t experts, std::int64_t k, std::int64_t n,
                        const std::string &recipe, bool transposed = false);

/// The sizes of a layer of SwiGLU experts.
struct ExpertSizes {
  std::int64_t experts = 5, choices = 2, width = 48, hidden = 32;
};
/// That layer from `x`, `choices` and `weights` to `y`, with the parameters `up` and `down`. A
/// choice may equal the number of experts.
std::string expertsText(const ExpertSizes &sizes, const std::string &recipe);
/// Random inputs for it, whose choices are all below `below`.
Arrays expertInputs(const Module &module, std::int64_t tokens, unsigned seed, std::int64_t below);

/// The running totals of `counts`.
Array endsOf(const std::vector<std::int64_t> &counts);
/// `count` entries along the first axis, from `first` on.
Array rowsOf(const Array &array, std::int64_t first, std::int64_t count);

} // namespace f8c::test
