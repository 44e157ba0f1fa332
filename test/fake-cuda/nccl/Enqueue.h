#pragma once

namespace f8c::fake {

/// Whether this thread is between an ncclGroupStart and its ncclGroupEnd.
bool isInGroup();

} // namespace f8c::fake
