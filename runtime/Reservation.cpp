#include "runtime/Reservation.h"

#include "lib/Fail.h"
#include "lib/Limits.h"

namespace f8c::runtime {

using format::Phase;

Request Reservation::requestFor(Phase phase, const Dims &dims, bool hasTape) const {
  const format::PlanT &plan = executor.plan();
  Call call(plan);
  call.reset(phase, dims);
  call.request.dims = dims;
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id]->role != format::Role::Temporary)
      call.supply(id, nullptr);
  if (hasTape)
    saved.supply(call, nullptr);
  return call.request;
}

void Reservation::grow(const ReserveOptions &options, std::uint64_t layer) {
  if (options.tokens < 0 || options.tapes < 0 || options.tapes > maxReservedTapes)
    fail("cannot reserve {} tokens and {} tapes: neither may be negative, and the most tapes is {}",
         options.tokens, options.tapes, maxReservedTapes);
  const Use use = shared.useOf(options.stream, layer);
  if (use.capture || shared.graph)
    fail("cannot reserve during a capture or a graph's step");
  const std::int64_t mostTokens = std::max(options.tokens, tokens);
  const std::int64_t mostTapes = std::max(options.tapes, tapes);
  const Dims dims = dimsForTokens(executor.plan(), mostTokens);

  const Request inference = requestFor(Phase::Forward, dims, /*hasTape=*/false);
  std::size_t bytes = executor.scheduleFor(inference).bytes;
  if (mostTapes > 0)
    for (const Phase phase : {Phase::Forward, Phase::Backward})
      bytes =
          std::max(bytes, executor.scheduleFor(requestFor(phase, dims, /*hasTape=*/true)).bytes);

  std::shared_ptr<Pool> newTapes;
  if (mostTokens != tokens || mostTapes != tapes || saved.isReservationCaptured())
    newTapes = saved.allocateTapes(inference, mostTapes, use);
  // The layout of every later call follows the capacity, on whichever stream.
  shared.pools().scratch.take(bytes, use);
  for (const void *stream : streams)
    shared.pools().scratch.take(bytes, {stream, layer, {}});

  streams.insert(use.stream);
  if (newTapes)
    saved.reserve(std::move(newTapes));
  tokens = mostTokens;
  tapes = mostTapes;
  largest = dims;
  ++shared.revision;
}

} // namespace f8c::runtime
