#pragma once

#include "python/Torch.h"

namespace f8c::python {

/// Makes the `FunctionOptions` of a call from Python's states, stream and scratch memory.
class Caller {
public:
  /// `lend` returns a uint8 vector of at least the size that it is asked for.
  Caller(nb::object device, std::vector<std::string> scopes, nb::callable lend)
      : lend(std::move(lend)), device(std::move(device)), prefixes(std::move(scopes)) {}

  /// Calls `work` with the options, with the GIL released. `states` has one state for each scope,
  /// or is empty.
  template <typename Work>
  auto run(nb::handle states, std::uintptr_t stream, Work work) const {
    const nb::tuple held(states);
    const std::vector<ScopedState> scopes = scopesOf(held);
    nb::object lent;
    const auto borrow = [this, &lent](std::size_t count) { return borrowInto(lent, count); };
    FunctionOptions options{.stream = streamAt(stream), .scratch = borrow, .scopes = scopes};
    const nb::gil_scoped_release released;
    return work(options);
  }

  /// The only member that could be part of a reference cycle.
  const nb::callable lend;
  const TorchDevice device;

private:
  std::vector<ScopedState> scopesOf(const nb::tuple &states) const;
  /// Takes the GIL.
  void *borrowInto(nb::object &lent, std::size_t count) const;

  const std::vector<std::string> prefixes;
};

} // namespace f8c::python
