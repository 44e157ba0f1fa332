#pragma once

#include "runtime/hal/BuiltinKernels.h"

#include <memory>

namespace f8c::runtime::cpu {

std::unique_ptr<BuiltinKernels> createBuiltinKernels();

} // namespace f8c::runtime::cpu
