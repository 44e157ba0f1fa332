#pragma once

/// The CPU's builtin kernels that make groups.

#include "runtime/hal/RoutingJobs.h"

namespace f8c::runtime::cpu {

void checkEnds(const CheckEndsJob &job);
void route(const RouteJob &job);

} // namespace f8c::runtime::cpu
