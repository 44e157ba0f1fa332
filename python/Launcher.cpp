/// Calls a `Function` on PyTorch's tensors. A training step spends its host time here, so all the
/// checks, views and allocations of a pass take one call from Python.

#include "python/Torch.h"

namespace f8c::python {
namespace {

/// An argument or result, which is `[?, width]` in the model.
struct Matrix {
  std::int64_t width;
  ElementType type;
};

struct Parameter {
  Shape shape;
  /// The shape as a tuple.
  nb::object sizes;
  ElementType type;
};

using MatrixList = std::vector<std::pair<std::int64_t, nb::object>>;
using ParameterList = std::vector<std::pair<Sizes, nb::object>>;

std::vector<Matrix> matricesIn(const MatrixList &list) {
  std::vector<Matrix> matrices;
  matrices.reserve(list.size());
  for (const auto &[width, dtype] : list)
    matrices.push_back({width, ElementType(dtype)});
  return matrices;
}

/// Copies a sequence into a tuple, which keeps the items alive while other threads run. Throws
/// unless it has `expected` items.
nb::tuple itemsOf(nb::handle sequence, std::size_t expected, const char *what) {
  nb::tuple items(sequence);
  if (items.size() != expected)
    throw Error("expected " + std::to_string(expected) + " " + what + ", but got " +
                std::to_string(items.size()));
  return items;
}

/// The views of a call in order, and the tensors that own their memory.
struct Views {
  explicit Views(std::size_t capacity) {
    views.reserve(capacity);
    tensors.reserve(capacity);
  }
  void add(Borrowed borrowed) {
    views.push_back(borrowed.view);
    tensors.push_back(std::move(borrowed.tensor));
  }
  /// Adds a placeholder for a tensor that the call does not use. `view` may still give its shape.
  void skip(const TensorView &view = {}) { add({nb::none(), view}); }

  std::vector<TensorView> views;
  std::vector<nb::object> tensors;
};

class Launcher {
public:
  Launcher(const Function &function, nb::object device, const MatrixList &arguments,
           const ParameterList &parameterList, const MatrixList &results,
           std::vector<std::string> scopes, std::pair<std::size_t, std::size_t> tape,
           nb::callable lend)
      : lend(std::move(lend)), function(function), device(std::move(device)),
        arguments(matricesIn(arguments)), results(matricesIn(results)), prefixes(std::move(scopes)),
        tapeSize{tape.first, tape.second} {
    if (arguments.empty())
      throw Error("expected at least one argument, to give the leading sizes of the results");
    for (const auto &[sizes, dtype] : parameterList)
      parameters.push_back({shapeOf(sizes), tupleOf(sizes), ElementType(dtype)});
  }

  std::vector<nb::object> forward(nb::handle tensors, bool isTraining, nb::handle states,
                                  std::uintptr_t stream) const;
  std::vector<nb::object> backward(nb::handle tensors, nb::handle tape, nb::handle incoming,
                                   nb::handle wanted, nb::handle states,
                                   std::uintptr_t stream) const;

  /// The only member that could be part of a reference cycle.
  const nb::callable lend;

private:
  std::size_t inputCount() const { return arguments.size() + parameters.size(); }
  /// Returns views of the arguments and then the parameters. An argument that is None gets a shape
  /// and no data, and a parameter that is None is absent.
  Views viewInputs(const nb::tuple &tensors, const Sizes &leading) const;
  Borrowed allocate(const Matrix &matrix, const Sizes &leading) const {
    return device.allocate(tupleOf(leading, matrix.width), {productOf(leading), matrix.width},
                           matrix.type);
  }
  /// Calls `work` with the options of a call, with the GIL released.
  template <typename Work>
  void run(nb::handle states, std::uintptr_t stream, Work work) const;

  const Function function;
  const TorchDevice device;
  const std::vector<Matrix> arguments, results;
  std::vector<Parameter> parameters;
  const std::vector<std::string> prefixes;
  const TapeSize tapeSize;
};

Views Launcher::viewInputs(const nb::tuple &tensors, const Sizes &leading) const {
  Views inputs(inputCount());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto &[width, type] = arguments[i];
    if (const nb::handle tensor = tensors[i]; tensor.is_none())
      inputs.skip({nullptr, type.own, {productOf(leading), width}, device.id()});
    else
      inputs.add(device.matrix(tensor, leading, width, type, {"argument", i}));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter &parameter = parameters[i];
    if (const nb::handle tensor = tensors[arguments.size() + i]; tensor.is_none())
      inputs.skip();
    else
      inputs.add(device.whole(tensor, parameter.shape, parameter.type, {"parameter", i}));
  }
  return inputs;
}

template <typename Work>
void Launcher::run(nb::handle states, std::uintptr_t stream, Work work) const {
  const nb::tuple held(states);
  if (!held.empty() && held.size() != prefixes.size())
    throw Error("expected a state for each of " + std::to_string(prefixes.size()) +
                " scopes, but got " + std::to_string(held.size()));
  std::vector<ScopedState> scopes(held.size());
  for (std::size_t i = 0; i < scopes.size(); ++i) {
    scopes[i].prefix = prefixes[i];
    if (!nb::try_cast(held[i], scopes[i].state))
      throw Error("expected a State for the scope '" + prefixes[i] + "'");
  }
  nb::object lent;
  const auto borrow = [this, &lent](std::size_t count) -> void * {
    const nb::gil_scoped_acquire acquired;
    lent = lend(count);
    const std::span<std::byte> bytes = device.bytesOf(lent, {"the scratch tensor"});
    if (bytes.size() < count)
      throw Error("expected a scratch tensor of at least " + std::to_string(count) +
                  " bytes, but got " + std::to_string(bytes.size()));
    return bytes.data();
  };
  const FunctionOptions options{.stream = streamAt(stream), .scratch = borrow, .scopes = scopes};
  const nb::gil_scoped_release released;
  work(options);
}

std::vector<nb::object> Launcher::forward(nb::handle tensors, bool isTraining, nb::handle states,
                                          std::uintptr_t stream) const {
  const nb::tuple given = itemsOf(tensors, inputCount(), "arguments and parameters");
  const Sizes leading = device.leadingSizesOf(given[0], {"argument", 0});
  const Views inputs = viewInputs(given, leading);
  Views outputs(results.size() + 1);
  for (const Matrix &result : results)
    outputs.add(allocate(result, leading));
  std::span<std::byte> tape;
  if (isTraining)
    std::tie(outputs.tensors.emplace_back(), tape) =
        device.allocateBytes(tapeSize.fixedBytes + (static_cast<std::size_t>(productOf(leading)) *
                                                    tapeSize.bytesPerToken));

  const std::span<const TensorView> all = inputs.views, ofArguments = all.first(arguments.size()),
                                    ofParameters = all.last(parameters.size());
  run(states, stream, [&](const FunctionOptions &options) {
    if (isTraining)
      function.forward(ofArguments, ofParameters, outputs.views, tape, options);
    else
      function.infer(ofArguments, ofParameters, outputs.views, options);
  });
  return std::move(outputs.tensors);
}

std::vector<nb::object> Launcher::backward(nb::handle tensors, nb::handle tape, nb::handle incoming,
                                           nb::handle wanted, nb::handle states,
                                           std::uintptr_t stream) const {
  const nb::tuple given = itemsOf(tensors, inputCount(), "arguments and parameters"),
                  seeds = itemsOf(incoming, results.size(), "result gradients"),
                  flags = itemsOf(wanted, inputCount(), "flags for wanted gradients");
  std::size_t first = 0;
  while (first < results.size() && seeds[first].is_none())
    ++first;
  if (first == results.size())
    throw Error("expected a gradient for at least one result, but all are None");
  const Sizes leading = device.leadingSizesOf(seeds[first], {"the gradient of result", first});

  const Views inputs = viewInputs(given, leading);
  const std::span<std::byte> bytes = device.bytesOf(tape, {"the tape"});
  Views ofResults(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    if (const nb::handle seed = seeds[i]; seed.is_none())
      ofResults.skip();
    else
      ofResults.add(device.matrix(seed, leading, results[i].width, results[i].type,
                                  {"the gradient of result", i}));
  Views outputs(inputCount());
  for (std::size_t i = 0; i < inputCount(); ++i) {
    if (!nb::bool_(nb::handle(flags[i]))) {
      outputs.skip();
    } else if (i < arguments.size()) {
      outputs.add(allocate(arguments[i], leading));
    } else {
      const Parameter &parameter = parameters[i - arguments.size()];
      outputs.add(device.allocate(parameter.sizes, parameter.shape, parameter.type));
    }
  }

  const std::vector<Gradient> gradients(outputs.views.begin(), outputs.views.end());
  run(states, stream, [&](const FunctionOptions &options) {
    const std::span read = inputs.views;
    const std::span written = gradients;
    function.backward(read.first(arguments.size()), read.last(parameters.size()), bytes,
                      ofResults.views, written.first(arguments.size()),
                      written.last(parameters.size()), options);
  });
  return std::move(outputs.tensors);
}

/// Shows the garbage collector what a launcher refers to.
int traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self))
    Py_VISIT(nb::inst_ptr<Launcher>(self)->lend.ptr());
  return 0;
}

} // namespace

void bindLauncher(nb::module_ &module) {
  using nb::arg;
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void *>(&traverse)}, {0, nullptr}}};
  nb::class_<Launcher>(module, "Launcher", nb::type_slots(slots.data()))
      .def(nb::init<const Function &, nb::object, const MatrixList &, const ParameterList &,
                    const MatrixList &, std::vector<std::string>,
                    std::pair<std::size_t, std::size_t>, nb::callable>(),
           arg("function"), arg("device"), arg("arguments"), arg("parameters"), arg("results"),
           arg("scopes"), arg("tape"), arg("lend"))
      .def("forward", &Launcher::forward, arg("tensors"), arg("is_training"), arg("states"),
           arg("stream"))
      .def("backward", &Launcher::backward, arg("tensors"), arg("tape"), arg("incoming"),
           arg("wanted"), arg("states"), arg("stream"));
}

} // namespace f8c::python
