#include "runtime/alias/GradientTracker.h"

#include "lib/support/Fail.h"

namespace f8c::runtime {

GradientTracker::LayerRecord &GradientTracker::add(const std::vector<Parameter> &bound) {
  LayerRecord &layer = layers.emplace_back();
  layer.targets.resize(bound.size());
  for (const Parameter &parameter : bound)
    layer.slots.push_back({.parameter = &parameter, .layer = &layer});
  for (std::size_t index = 0; index < bound.size(); ++index)
    rebind(layer, index, /*hasMoved=*/true, /*bindsWeight=*/false);
  return layer;
}

void GradientTracker::remove(LayerRecord &layer) {
  for (const Slot &slot : layer.slots)
    if (slot.entry)
      gradients.remove(*slot.entry);
  layers.remove_if([&](const LayerRecord &each) { return &each == &layer; });
}

// A tie needs the weights to overlap too. One buffer that is reused for the gradients of different
// weights is not a tie.
template <typename Visit>
void GradientTracker::forEachTie(const Slot &slot, Visit visit) const {
  const TensorView &own = slot.parameter->gradient.view;
  gradients.forEachOverlapping(own, [&](Slot *other) {
    if (other->layer == slot.layer || !overlap(other->parameter->value, slot.parameter->value))
      return;
    const TensorView &theirs = other->parameter->gradient.view;
    const bool isWhole = rangeOf(own) == rangeOf(theirs) && own.dtype == theirs.dtype &&
                         own.shape.elements() == theirs.shape.elements();
    visit(*other, isWhole ? Coverage::Whole : Coverage::Part);
  });
}

void GradientTracker::rebind(LayerRecord &layer, std::size_t index, bool hasMoved,
                             bool bindsWeight) {
  Slot &slot = layer.slots[index];
  const TensorView &view = slot.parameter->gradient.view;
  if (hasMoved) {
    if (slot.entry)
      gradients.remove(*slot.entry);
    slot = {.parameter = slot.parameter, .layer = &layer};
    if (!view.isAbsent()) {
      slot.entry = gradients.add(view, &slot);
      layer.activity.wasSearched = layer.activity.isOld = false;
    }
    forEachTie(slot, [&](const Slot &other, Coverage shared) {
      if (other.marks.wrote)
        slot.marks.byOthers = std::max(slot.marks.byOthers, shared);
    });
  }
  if (bindsWeight && slot.marks.byOthers == Coverage::Whole)
    slot.marks.byOthers = Coverage::BeforeRebinding;
}

void GradientTracker::planBackward(LayerRecord &layer, bool accumulate, bool isUnseen) const {
  for (std::size_t index = 0; index < layer.slots.size(); ++index) {
    const Slot &slot = layer.slots[index];
    const Parameter &parameter = *slot.parameter;
    gradients.forEachOverlapping(parameter.gradient.view, [&](const Slot *other) {
      if (other != &slot && other->layer == &layer)
        fail("the gradients of '{}' and '{}' overlap; to tie weights inside one model, use one "
             "parameter twice",
             parameter.name, other->parameter->name);
    });
    Gradient &target = layer.targets[index] = parameter.gradient;
    target.accumulate |= accumulate;
    if (target.accumulate)
      continue;
    auto refuse = [&](std::string_view why) {
      fail("cannot tell whether to overwrite the gradient of '{}' or add to it: {}. If the weight "
           "is tied, bind the gradient to accumulate. If it is another weight in the same memory, "
           "call forgetWeights first",
           parameter.name, why);
    };
    const Coverage written = slot.marks.wrote ? Coverage::Nothing : slot.marks.byOthers;
    if (written == Coverage::Part)
      refuse("another layer has written a part of it in this step");
    if (written == Coverage::BeforeRebinding)
      refuse("another layer wrote it in this step, and the weight was then bound again");
    target.accumulate = written == Coverage::Whole;
    if (!target.accumulate && !isUnseen && !layer.activity.runsUnseen)
      forEachTie(slot, [&](const Slot &other, Coverage) {
        if (other.isOverwrittenUnseen)
          fail("the gradient of '{}' is tied to a layer that overwrites it in a CUDA graph of the "
               "caller's, whose replays f8c cannot see; bind it to accumulate, and run this layer "
               "after the replay",
               parameter.name);
      });
  }
}

void GradientTracker::noteBackward(LayerRecord &layer, bool accumulate, bool isUnseen) {
  layer.activity = {.ranInStep = true, .runsUnseen = layer.activity.runsUnseen || isUnseen};
  for (std::size_t index = 0; index < layer.slots.size(); ++index) {
    Slot &slot = layer.slots[index];
    const bool overwrites = !layer.targets[index].accumulate;
    slot.marks = {.wrote = true, .byOthers = overwrites ? Coverage::Nothing : slot.marks.byOthers};
    slot.isOverwrittenUnseen |= overwrites && isUnseen;
    forEachTie(slot, [&](Slot &other, Coverage shared) {
      if (overwrites)
        other.marks = {};
      other.marks.byOthers = std::max(other.marks.byOthers, shared);
    });
  }
  if (journal)
    journal->emplace_back([this, &layer, accumulate, captured = layer.targets] {
      planBackward(layer, accumulate, /*isUnseen=*/false);
      noteBackward(layer, accumulate, /*isUnseen=*/false);
      return layer.targets == captured;
    });
}

// A trainer may call `findOverflow` after `endStep`. So until a layer runs in the new training
// step, the previous step's gradients still count, unless they were searched before it ended.
template <typename Visit>
void GradientTracker::search(Visit visit) {
  const bool anyRan =
      std::ranges::any_of(layers, [](const LayerRecord &each) { return each.activity.ranInStep; });
  for (LayerRecord &layer : layers) {
    Activity &activity = layer.activity;
    visit(layer, activity.runsUnseen || (anyRan ? activity.ranInStep : !activity.isOld));
    activity.wasSearched = true;
  }
}

void GradientTracker::forEachCurrent(bool isUnseen,
                                     const std::function<void(const TensorView &)> &visit) {
  std::vector<bool> captured;
  search([&](const LayerRecord &layer, bool isCurrent) {
    for (const Slot &slot : layer.slots)
      if (slot.entry && (isCurrent || isUnseen))
        visit(slot.parameter->gradient.view);
    if (journal)
      captured.push_back(isCurrent);
  });
  if (journal)
    journal->emplace_back([this, captured] {
      bool isSame = true;
      auto next = captured.begin();
      search([&](const LayerRecord &, bool isCurrent) { isSame &= isCurrent == *next++; });
      return isSame;
    });
}

void GradientTracker::forgetSums() {
  for (LayerRecord &layer : layers)
    for (Slot &slot : layer.slots)
      slot.marks = {};
  if (journal)
    journal->emplace_back([this] { return forgetSums(), true; });
}

void GradientTracker::endStep() {
  forgetSums();
  for (LayerRecord &layer : layers) {
    layer.activity.ranInStep = false;
    layer.activity.isOld = layer.activity.wasSearched;
  }
  if (journal)
    journal->emplace_back([this] { return endStep(), true; });
}

bool GradientTracker::replay(const Journal &entries) {
  for (LayerRecord &layer : layers) {
    layer.savedActivity = layer.activity;
    for (Slot &slot : layer.slots)
      slot.savedMarks = slot.marks;
  }
  if (std::ranges::all_of(entries, [](const auto &repeat) { return repeat(); }))
    return true;
  for (LayerRecord &layer : layers) {
    layer.activity = layer.savedActivity;
    for (Slot &slot : layer.slots)
      slot.marks = slot.savedMarks;
  }
  return false;
}

} // namespace f8c::runtime
