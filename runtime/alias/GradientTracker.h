#pragma once

#include "f8c/Layer.h"
#include "runtime/alias/ViewIndex.h"

#include <functional>
#include <list>

namespace f8c::runtime {

/// Knows which parameter gradients the layers of a context have written in the current step. That
/// decides two things:
///
/// - Layers that are bound to one weight and one gradient are *tied*. The first to run backward
///   overwrites the gradient, and the others add to it. A layer that overwrites for a second time
///   in a step starts the sum anew, as it would without a tie.
/// - The search for an overflow leaves out layers that sat the step out, whose gradients are old.
class GradientTracker {
  /// What other layers have written of a gradient's memory.
  enum class Coverage : std::uint8_t {
    Nothing,
    Whole,
    /// All of it, but the weight was then bound again, and may be another one in the same memory.
    BeforeRebinding,
    Part,
  };
  struct Marks {
    bool wrote = false;
    Coverage byOthers = Coverage::Nothing;
  };
  struct Activity {
    bool ranInStep = false;
    /// Since its last backward call or new binding, an overflow was sought; and after that a step
    /// has ended.
    bool wasSearched = false, isOld = false;
    /// The caller has captured its backward call, whose replays the host does not see.
    bool runsUnseen = false;
  };
  struct Slot;

public:
  /// One layer's parameters.
  class LayerRecord {
    friend class GradientTracker;

  public:
    /// Where its next backward call puts each parameter's gradient, once that call is planned.
    std::vector<Gradient> targets;

  private:
    std::vector<Slot> slots;
    Activity activity, savedActivity;
  };

  /// The decisions that a `Graph` has captured. Each entry repeats the bookkeeping of one call, and
  /// returns whether it decides as it did then.
  using Journal = std::vector<std::function<bool()>>;

  /// `bound` must outlive the record, and keep its size.
  LayerRecord &add(const std::vector<Parameter> &bound);
  void remove(LayerRecord &layer);
  /// After the parameter at `index` was bound again. `hasMoved` says that its weight or gradient is
  /// now another view, and `bindsWeight` tells `Layer::bind` from `Layer::bindGradient`.
  void rebind(LayerRecord &layer, std::size_t index, bool hasMoved, bool bindsWeight);

  /// Sets the layer's `targets`, and changes nothing else. Throws if a tie cannot be summed.
  /// `isUnseen` says that the call goes into a graph of the caller's.
  void planBackward(LayerRecord &layer, bool accumulate, bool isUnseen) const;
  /// Once that call is sure to run.
  void noteBackward(LayerRecord &layer, bool accumulate, bool isUnseen);
  /// Visits each gradient that may hold this step's overflow. With `isUnseen`, those of all layers.
  void forEachCurrent(bool isUnseen, const std::function<void(const TensorView &)> &visit);
  /// The weights may have changed, so no later gradient is added to an earlier one unasked.
  void forgetSums();
  void endStep();

  /// Does the bookkeeping for a replay. If a call would now decide otherwise, it changes nothing
  /// and returns false, and the graph must be captured again.
  bool replay(const Journal &entries);

  /// While it is set, each call adds an entry to it.
  Journal *journal = nullptr;

private:
  struct Slot {
    const Parameter *parameter;
    const LayerRecord *layer;
    std::optional<ViewIndex<Slot *>::Entry> entry = {};
    Marks marks = {}, savedMarks = {};
    /// A graph of the caller's overwrites this gradient, at times that the host does not see.
    bool isOverwrittenUnseen = false;
  };

  /// Calls `visit` with each other slot that is tied to `slot`, and with how much they share.
  template <typename Visit>
  void forEachTie(const Slot &slot, Visit visit) const;
  /// Notes a search for an overflow, and calls `visit` with each layer and whether it is searched.
  template <typename Visit>
  void search(Visit visit);

  std::list<LayerRecord> layers;
  /// The gradients that are bound.
  ViewIndex<Slot *> gradients;
};

} // namespace f8c::runtime
