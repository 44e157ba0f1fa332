#include "python/Caller.h"

namespace f8c::python {

std::vector<ScopedState> Caller::scopesOf(const nb::tuple &states) const {
  if (!states.empty() && states.size() != prefixes.size())
    throw Error("expected a state for each of " + std::to_string(prefixes.size()) +
                " scopes, but got " + std::to_string(states.size()));
  std::vector<ScopedState> scopes(states.size());
  for (std::size_t i = 0; i < scopes.size(); ++i) {
    scopes[i].prefix = prefixes[i];
    if (!nb::try_cast(states[i], scopes[i].state))
      throw Error("expected a State for the scope '" + prefixes[i] + "'");
  }
  return scopes;
}

void *Caller::borrowInto(nb::object &lent, std::size_t count) const {
  const nb::gil_scoped_acquire acquired;
  lent = lend(count);
  const std::span<std::byte> bytes = device.bytesOf(lent, {"the scratch tensor"});
  if (bytes.size() < count)
    throw Error("expected a scratch tensor of at least " + std::to_string(count) +
                " bytes, but got " + std::to_string(bytes.size()));
  return bytes.data();
}

} // namespace f8c::python
