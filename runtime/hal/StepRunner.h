#pragma once

#include "lib/plan/Cost.h"
#include "runtime/hal/Backend.h"
#include "runtime/hal/Communicator.h"
#include "runtime/hal/HostEnds.h"

#include <map>

namespace f8c::runtime {

/// The sizes and addresses for one run of a plan, which must outlive the frame.
struct Frame {
  explicit Frame(const Plan &plan, Program *program = nullptr)
      : plan(&plan), program(program), dims(plan.dimCount), addresses(plan.buffers.size()),
        accumulated(plan.buffers.size()) {}

  /// Gives a buffer a tensor of the caller's, which may have any strides.
  void bind(BufferId id, const TensorView &view);
  /// Points a history and its record at scaling state.
  void bind(const HistoryPort &port, History &state);
  /// Gives each slice its address, once its parent has one.
  void resolveSlices();
  /// Returns the tensor that was bound, or else a packed view of the buffer.
  TensorView viewOf(BufferId id) const;
  template <typename T = void>
  T *at(std::optional<BufferId> id) const {
    return id ? static_cast<T *>(addresses[*id]) : nullptr;
  }
  /// Returns the addresses of a GEMM's operands.
  GemmOperands operandsOf(const Gemm &gemm) const;
  GemmOperands operandsOf(const Gemm &gemm, const RowGroup &group) const;

  const Plan *plan;
  /// Has the kernels of the plan's dispatches.
  Program *program;
  Dims dims;
  /// A builtin or a collective whose output has a null address is skipped.
  std::vector<void *> addresses;
  /// The buffers that steps add to, instead of overwriting them.
  BufferSet accumulated;
  std::map<BufferId, TensorView> tensors = {};
  /// Whether this is a backward pass, in which forward steps are recomputation.
  bool isBackward = false;
  /// Needed if the plan has routing.
  HostEnds *hostEnds = nullptr;

  /// These two hold for the next step alone.
  WriteMask writeMask = {};
  void *workspace = nullptr;
};

/// Puts steps on one stream. This is the only interpreter of plans.
class StepRunner {
public:
  /// A runner with a communicator does work beside the caller's stream, which no trace times.
  StepRunner(Backend &backend, Stream stream, Communicator *communicator = nullptr)
      : backend(backend), stream(stream), communicator(communicator),
        trace(communicator ? nullptr : backend.trace) {}

  StepRunner untraced() const {
    StepRunner runner = *this;
    runner.trace = nullptr;
    return runner;
  }

  /// Runs any step but a collective.
  void run(const Step &step, Frame &frame) const;
  void runAll(Frame &frame) const;

  /// Runs a plan that has one run of collectives, on the communicator's stream. `claim` is as for
  /// `Communicator::start`. The steps after the collectives may be put on the stream after this
  /// returns, and are left out if `planOwner` has expired by then.
  Communicator::Ticket start(Frame frame, const std::string &claim,
                             std::weak_ptr<const void> planOwner) const;

  /// Runs a GEMM that is not empty, by its route if the device has routes. If the library refuses
  /// the route, it runs the next one.
  void multiply(const GemmShape &shape, const GemmOperands &operands,
                std::string_view phase = {}) const;
  /// Runs one route. Throws `GemmRefusal` if the library refuses it.
  void follow(const GemmRoute &route, const GemmShape &shape, const GemmOperands &operands,
              std::string_view phase = {}) const;

  /// Returns the host's copy of a table of group ends, and waits for it if need be.
  std::span<const std::int32_t> endsOf(BufferId table, const Frame &frame) const;

private:
  /// Has an overload of its call operator for each kind of work.
  struct Visitor;

  void checkEnds(const Step &step, const builtin::CheckEnds &work, const Frame &frame) const;
  void route(const Step &step, const builtin::Route &work, const Frame &frame) const;
  void multiplyGroups(const Step &step, const Gemm &gemm, BufferId table, const Frame &frame) const;

  Backend &backend;
  Stream stream;
  Communicator *communicator;
  Trace *trace;
};

} // namespace f8c::runtime
