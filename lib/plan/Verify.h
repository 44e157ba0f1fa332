#pragma once

#include "lib/plan/Plan.h"

namespace f8c {

/// Throws an error that names the invalid part of a stored plan, unless `holds`.
void requireValid(bool holds, std::string_view what);

/// Throws unless every index, count and size in a stored plan is in range. The plan need not be
/// linked yet.
void verify(const Plan &plan);

/// Throws unless two plans give the same numbers to all buffers that are not temporaries.
void verifySameSignature(const Plan &a, const Plan &b);

} // namespace f8c
