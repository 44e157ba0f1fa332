/// Bindings for the casters of weights. Python gives a choice of casts as a pair of flags.

#include "python/Caller.h"

namespace f8c::python {
namespace {

using Flags = std::pair<bool, bool>;

CastChoice choiceOf(Flags flags) { return {.forward = flags.first, .backward = flags.second}; }

/// A caster of the first parameter of a module, whose histories are all in one state.
template <typename Caster>
struct BoundCaster : Caller {
  BoundCaster(Caster caster, nb::object device, nb::callable lend)
      : Caller(std::move(device), {""}, std::move(lend)), caster(std::move(caster)) {}

  /// The caster checks the type and the shape.
  Borrowed view(nb::handle tensor, const char *role) const {
    return device.whole(tensor, shapeOf(nb::cast<Sizes>(tensor.attr("shape"))),
                        ElementType(tensor.attr("dtype")), {role});
  }
  std::span<std::byte> bytes(nb::handle tensor) const {
    return device.bytesOf(tensor, {"the memory of casts"});
  }

  const Caster caster;
};

void bindWeightCaster(nb::module_ &module) {
  using Self = BoundCaster<WeightCaster>;
  nb::class_<Self>(module, "WeightCaster")
      .def("__init__",
           [](Self *self, const Device &on, const Module &layer, nb::object device,
              nb::callable lend) {
             new (self) Self(WeightCaster(on, layer, 0), std::move(device), std::move(lend));
           })
      .def_static("can_cast", [](const Module &layer) { return WeightCaster::canCast(layer, 0); })
      .def("cast_bytes",
           [](const Self &self, Flags flags) { return self.caster.castBytes(choiceOf(flags)); })
      .def("cast", [](const Self &self, nb::handle weight, Flags flags, bool records, nb::handle to,
                      nb::handle states, std::uintptr_t stream) {
        const Borrowed from = self.view(weight, "the weight");
        const std::span<std::byte> bytes = self.bytes(to);
        return self.run(states, stream, [&](const FunctionOptions &options) {
          return self.caster.cast(from.view, choiceOf(flags), records, bytes, options);
        });
      });
}

void bindShardCaster(nb::module_ &module) {
  using Self = BoundCaster<ShardCaster>;
  nb::class_<ShardCaster::Sizes>(module, "ShardSizes")
      .def_ro("piece_bytes", &ShardCaster::Sizes::pieceBytes)
      .def_ro("sent_bytes", &ShardCaster::Sizes::sentBytes)
      .def_ro("cast_bytes", &ShardCaster::Sizes::castBytes);
  nb::class_<Self>(module, "ShardCaster")
      .def("__init__",
           [](Self *self, const Device &on, const Module &layer, nb::object device,
              nb::callable lend, int rank, int ranks) {
             new (self)
                 Self(ShardCaster(on, layer, 0, rank, ranks), std::move(device), std::move(lend));
           })
      .def_prop_ro("why_wide", [](const Self &self) { return self.caster.whyWide(); })
      .def_prop_ro("amax_count", [](const Self &self) { return self.caster.amaxCount(); })
      .def("sizes",
           [](const Self &self, Flags flags) { return self.caster.sizes(choiceOf(flags)); })
      .def("measure",
           [](const Self &self, nb::handle shard, nb::handle amaxes, std::uintptr_t stream) {
             const Borrowed from = self.view(shard, "the shard"),
                            to = self.view(amaxes, "the amaxes");
             const nb::gil_scoped_release released;
             self.caster.measure(from.view, to.view, {streamAt(stream)});
           })
      .def("record",
           [](const Self &self, nb::handle amaxes, nb::handle states, std::uintptr_t stream) {
             const Borrowed from = self.view(amaxes, "the amaxes");
             self.run(states, stream, [&](const FunctionOptions &options) {
               self.caster.record(from.view, options);
             });
           })
      .def("cast",
           [](const Self &self, nb::handle shard, nb::handle amaxes, Flags flags, nb::handle piece,
              nb::handle states, std::uintptr_t stream) {
             const Borrowed from = self.view(shard, "the shard"),
                            measured = self.view(amaxes, "the amaxes");
             const std::span<std::byte> to = self.bytes(piece);
             self.run(states, stream, [&](const FunctionOptions &options) {
               self.caster.cast(from.view, measured.view, choiceOf(flags), to, options);
             });
           })
      .def("assemble", [](const Self &self, nb::handle gathered, nb::handle piece, Flags flags,
                          nb::handle to, std::uintptr_t stream) {
        const std::span<std::byte> all = self.bytes(gathered), own = self.bytes(piece),
                                   bytes = self.bytes(to);
        return self.run(nb::tuple(), stream, [&](const FunctionOptions &options) {
          return self.caster.assemble(all, own, choiceOf(flags), bytes, options);
        });
      });
}

} // namespace

void bindCasters(nb::module_ &module) {
  nb::class_<CastViews>(module, "CastViews")
      .def(nb::init<>())
      .def("__or__", [](const CastViews &self, const CastViews &other) {
        return CastViews{self.forward.matrix ? self.forward : other.forward,
                         self.backward.matrix ? self.backward : other.backward};
      });
  bindWeightCaster(module);
  bindShardCaster(module);
}

} // namespace f8c::python
