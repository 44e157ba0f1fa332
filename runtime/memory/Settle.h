#pragma once

#include "runtime/SharedState.h"

namespace f8c::runtime {

/// Brings all reservations in line with the requests, policies and budget. `renewed` is a layer
/// that has just made a request, which its captured tapes no longer serve.
///
/// It throws before any change if nothing fits the budget. If the device runs out of memory, the
/// old reservations still hold, except under a budget, which has no room for both.
void settleReservations(SharedState &shared, LayerMemory *renewed);

/// Sets one of those, and takes it back if they cannot be settled.
template <typename T>
void changeAndSettle(SharedState &shared, T &setting, T value, LayerMemory *renewed) {
  std::swap(setting, value);
  try {
    settleReservations(shared, renewed);
  } catch (const Error &) {
    setting = std::move(value);
    shared.budget.forget();
    throw;
  }
}

/// Throws unless it is one of the enumerators.
void checkPolicy(Checkpoint policy);

} // namespace f8c::runtime
