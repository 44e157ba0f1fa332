#pragma once

#include "runtime/alias/Overlap.h"
#include "runtime/exec/PortChecker.h"
#include "runtime/hal/StepRunner.h"
#include "runtime/schedule/Schedule.h"

namespace f8c::runtime {

enum class PassKind : std::uint8_t {
  Forward,
  /// A forward pass that saves nothing and records no amax.
  Inference,
  /// A forward pass again, which starts from what a tape has saved and leaves that unchanged.
  Rebuild,
  Backward,
};

/// The caller's tensors for one call, in the order of the model. A list that is empty binds
/// nothing.
struct CallTensors {
  /// Only the arguments and parameters that the pass reads are bound.
  List<TensorView> arguments = {}, parameters = {};
  /// An absent result or gradient is not computed, and an absent result gradient is zero.
  List<TensorView> results = {}, resultGradients = {};
  List<Gradient> argumentGradients = {}, parameterGradients = {};
};

/// Looks at the buffers of a pass between its steps.
class PassObserver {
public:
  virtual ~PassObserver() = default;
  virtual void beforeStep(const Step &step) = 0;
  /// Follows each run of the steps of a loop.
  virtual void afterChunk() = 0;
  virtual void afterPass() = 0;
};

/// One call of an `Executable`: its sizes, the outputs that it wants, and the caller's memory. An
/// invocation may be reset for call after call, and then allocates no host memory.
class Invocation {
public:
  /// A tensor of the caller's that the call reads or writes.
  struct Binding {
    BufferId id;
    TensorView view;
    ByteRange range;
    bool isWritten;
  };

  Invocation(const DependencyGraph &graph, Program &program, DeviceId device, PassKind first);

  /// Starts a call. Clears everything except `size.capacity`.
  void reset(PassKind next);
  /// Returns a checker that fills in the call's dimensions.
  PortChecker checker() { return {graph.plan, device, size.dims}; }

  /// Gives a buffer memory that is packed, aligned, and none of the caller's tensors.
  void supply(BufferId id, void *address);
  /// Supplies the plan's history at `index`. Only training calls record an amax in it.
  void supplyHistory(std::size_t index, History &history);
  /// Asks for a buffer to be written, or added to.
  void want(BufferId id, bool accumulate = false);

  /// Binds the checked tensors, and works out which writes they and the wanted buffers need. Throws
  /// if the call would write over another of its tensors, or over one that a tape borrows. The
  /// schedule must outlive the call.
  void bind(const Schedule &chosen, const CallTensors &tensors);

  bool isForward() const { return kind == PassKind::Forward || kind == PassKind::Inference; }

  // The next four are valid after `bind`.

  /// Returns whether the pass reads an argument or parameter.
  bool reads(BufferId id) const { return isRead[id]; }
  const Pass &pass() const { return frame.isBackward ? schedule->backward : schedule->forward; }
  const Layout &layout() const {
    return frame.isBackward ? schedule->backwardLayout : schedule->forwardLayout;
  }
  /// Kernels take packed and aligned buffers, so any other view passes through a copy. Returns the
  /// bytes for all such copies, or nothing if there are none.
  std::optional<std::size_t> stagingBytes() const;

  const DependencyGraph &graph;
  PassKind kind = PassKind::Forward;
  CallSize size;
  Frame frame;
  const Schedule *schedule = nullptr;
  std::vector<Binding> bindings;
  /// The buffers whose memory is not in the schedule's regions.
  BufferSet supplied;
  /// At first what the call wants, and after `bind` all that it computes for that. Writes to the
  /// other buffers are switched off.
  BufferSet needed;
  /// If set, the buffers that earlier calls have computed, and that this one does not.
  const BufferSet *given = nullptr;
  PassObserver *observer = nullptr;
  /// If set, the group ends that a forward call keeps for the later passes of its tape.
  HostEnds *keptEnds = nullptr;

private:
  friend class Executable;

  struct Staged {
    BufferId id;
    /// Absent for zeros.
    TensorView view;
    bool goesIn, goesOut;
    std::size_t bytes;
  };

  void bindView(BufferId id, const TensorView &view, bool goesIn, bool goesOut);
  void bindOutput(BufferId id, const Gradient &output);
  void bindZeros(BufferId id);
  void selectWrites();
  void findReads();
  void refuseOverlaps();

  void stageIn(Backend &backend, std::byte *staging, Stream stream);
  /// Gives every buffer its address in the frame.
  void place(const ByRegion<std::byte *> &regions);
  void stageOut(Backend &backend, Stream stream) const;
  TensorView packedViewOf(const Staged &copy) const;

  DeviceId device;
  BufferSet isRead;
  std::vector<Staged> staged;
  /// Stands in for `keptEnds` during one pass.
  HostEnds ownEnds;
};

} // namespace f8c::runtime
