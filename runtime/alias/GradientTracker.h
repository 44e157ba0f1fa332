#pragma once

#include "f8c/Layer.h"
#include "runtime/alias/ViewIndex.h"

#include <functional>
#include <list>

namespace f8c::runtime {

/// Tracks which parameter gradients the layers of a context have written in the current training
/// step, for two purposes:
///
/// - Layers that are bound to one weight and one gradient are *tied*. The first to run backward
///   overwrites the gradient, and the others add to it. A layer that overwrites for a second time
///   in a step starts the sum anew, as it would without a tie.
/// - `findOverflow` skips layers that ran no backward call in the step, whose gradients are stale.
class GradientTracker {
  /// How much of a gradient's memory other layers have written.
  enum class Coverage : std::uint8_t {
    Nothing,
    Whole,
    /// The whole gradient, but the weight has been rebound since, and may be a different weight in
    /// the same memory.
    BeforeRebinding,
    Part,
  };
  struct Marks {
    bool wrote = false;
    Coverage byOthers = Coverage::Nothing;
  };
  struct Activity {
    bool ranInStep = false;
    /// `wasSearched`: `findOverflow` has run since the layer's last backward call or rebinding.
    /// `isOld`: a training step has ended after that search.
    bool wasSearched = false, isOld = false;
    /// Whether a backward call is in a CUDA graph of the caller's, whose replays f8c cannot see.
    bool runsUnseen = false;
  };
  struct Slot;

public:
  /// One layer's parameters.
  class LayerRecord {
    friend class GradientTracker;

  public:
    /// The destination of each parameter's gradient, as `planBackward` has set it.
    std::vector<Gradient> targets;

  private:
    std::vector<Slot> slots;
    Activity activity, savedActivity;
  };

  /// The decisions made while a `Graph` was captured. Each entry repeats the bookkeeping of one
  /// call, and returns whether the decision is still the same.
  using Journal = std::vector<std::function<bool()>>;

  /// `bound` must outlive the record, and keep its size.
  LayerRecord &add(const std::vector<Parameter> &bound);
  void remove(LayerRecord &layer);
  /// Records that the parameter at `index` was rebound. `hasMoved` says that its weight or gradient
  /// is now another view. `bindsWeight` is true for `Layer::bind`, and false for
  /// `Layer::bindGradient`.
  void rebind(LayerRecord &layer, std::size_t index, bool hasMoved, bool bindsWeight);

  /// Sets the layer's `targets`, and changes nothing else. Throws if a tie cannot be summed.
  /// `isUnseen` says that the call is being captured in a CUDA graph of the caller's.
  void planBackward(LayerRecord &layer, bool accumulate, bool isUnseen) const;
  /// Records a planned backward call, once it is certain to run.
  void noteBackward(LayerRecord &layer, bool accumulate, bool isUnseen);
  /// Visits each gradient that `findOverflow` must search. With `isUnseen`, visits the gradients of
  /// all layers.
  void forEachCurrent(bool isUnseen, const std::function<void(const TensorView &)> &visit);
  /// Makes the next backward call of tied layers start a new sum, since the weights may have
  /// changed.
  void forgetSums();
  void endStep();

  /// Does the bookkeeping for a replay. If any call would now decide differently, changes nothing
  /// and returns false, and the graph must be captured again.
  bool replay(const Journal &entries);

  /// If set, each call appends an entry to this journal.
  Journal *journal = nullptr;

private:
  struct Slot {
    const Parameter *parameter;
    const LayerRecord *layer;
    std::optional<ViewIndex<Slot *>::Entry> entry = {};
    Marks marks = {}, savedMarks = {};
    /// Whether a CUDA graph of the caller's overwrites this gradient, at times that f8c cannot see.
    bool isOverwrittenUnseen = false;
  };

  /// Calls `visit` with each other slot that is tied to `slot`, and the `Coverage` of their
  /// overlap.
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
