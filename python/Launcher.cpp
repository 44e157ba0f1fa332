/// Calls a `Function` on PyTorch's tensors. A training step spends its host time here, so all the
/// checks, views and allocations of a pass take one call from Python.

#include "python/Caller.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

namespace f8c::python {
namespace {

/// The tokens of a call.
struct Tokens {
  /// The leading sizes of PyTorch's tensors.
  Sizes leading;
  /// Set if the model has tables: their number of rows. Its tokens are then `[?, period]`.
  std::optional<std::int64_t> period;
};

/// An argument or result, which has `width` elements for each token.
struct Matrix {
  std::int64_t width;
  ElementType type;
  /// An argument that arrives in float8 has a wide gradient.
  ElementType gradientType;
  /// Set if it has no row for each token, as the scale of a cast and the ends of groups have not.
  std::optional<Sizes> fixedSizes;
  /// The shape of one token in the model, whose product is `width`.
  Sizes tokenSizes;
  /// Its rows repeat until each token has one, so it is `[1, period, width]` in the model.
  bool isTable = false;

  /// Gives the view of a matrix the model's shape.
  TensorView shaped(TensorView view, const Tokens &tokens) const {
    if (tokenSizes.size() == 1 && !tokens.period)
      return view;
    const std::int64_t rows = view.shape[0];
    Sizes sizes = {rows};
    if (const std::optional<std::int64_t> period = tokens.period)
      sizes = {isTable ? 1 : rows / std::max<std::int64_t>(*period, 1), *period};
    const std::size_t rowRank = sizes.size();
    sizes.insert(sizes.end(), tokenSizes.begin(), tokenSizes.end());
    if (view.strides.rank() != 0) {
      Sizes strides(sizes.size());
      std::int64_t stride = view.strides[1];
      for (std::size_t axis = sizes.size(); axis-- > 0; stride *= sizes[axis]) {
        if (axis + 1 == rowRank)
          stride = view.strides[0];
        strides[axis] = stride;
      }
      view.strides = shapeOf(strides);
    }
    view.shape = shapeOf(sizes);
    return view;
  }
  Borrowed shaped(Borrowed borrowed, const Tokens &tokens) const {
    return {std::move(borrowed.tensor), shaped(borrowed.view, tokens)};
  }
};

struct Parameter {
  Shape shape;
  /// The shape as a tuple.
  nb::object sizes;
  ElementType type, gradientType;
};

/// Each has a width or all of its sizes (-1 for the tokens), a type, and the type of its gradient.
using MatrixList = std::vector<std::tuple<nb::object, nb::object, nb::object>>;
using ParameterList = std::vector<std::tuple<Sizes, nb::object, nb::object>>;

std::vector<Matrix> matricesIn(const MatrixList &list) {
  std::vector<Matrix> matrices;
  matrices.reserve(list.size());
  for (const auto &[size, dtype, ofGradient] : list) {
    Matrix matrix{0, ElementType(dtype), ElementType(ofGradient), std::nullopt, {}};
    const Sizes sizes = nb::isinstance<nb::int_>(size) ? Sizes{-1, nb::cast<std::int64_t>(size)}
                                                       : nb::cast<Sizes>(size);
    if (sizes.empty() || sizes[0] != -1)
      matrix.fixedSizes = sizes;
    else
      matrix.tokenSizes.assign(sizes.begin() + 1, sizes.end());
    matrix.width = productOf(matrix.tokenSizes);
    matrices.push_back(std::move(matrix));
  }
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

/// What only some calls have.
struct Extras {
  /// Of the parameters whose casts the function takes.
  std::vector<CastViews> casts;
  Observer observer;
  std::shared_ptr<GroupEnds> ends;
};

class Launcher : public Caller {
public:
  Launcher(const Function &function, nb::object device, const MatrixList &arguments,
           const ParameterList &parameterList, const MatrixList &results,
           std::vector<std::string> scopes, std::pair<std::size_t, std::size_t> tape,
           nb::callable lend, const std::vector<std::size_t> &tables)
      : Caller(std::move(device), std::move(scopes), std::move(lend)), function(function),
        arguments(matricesIn(arguments)), results(matricesIn(results)),
        tapeSize{tape.first, tape.second} {
    if (arguments.empty())
      throw Error("expected at least one argument, to give the leading sizes of the results");
    for (const std::size_t table : tables) {
      if (table == 0 || table >= arguments.size())
        throw Error("expected a table to be an argument after the first, but got position " +
                    std::to_string(table));
      this->arguments[table].isTable = true;
    }
    for (const auto &[sizes, dtype, ofGradient] : parameterList)
      parameters.push_back(
          {shapeOf(sizes), tupleOf(sizes), ElementType(dtype), ElementType(ofGradient)});
  }

  std::vector<nb::object> forward(nb::handle tensors, bool isTraining, nb::handle states,
                                  std::uintptr_t stream, const Extras *extras) const;
  std::vector<nb::object> backward(nb::handle tensors, nb::handle tape, nb::handle incoming,
                                   nb::handle wanted, nb::handle states, std::uintptr_t stream,
                                   const Extras *extras) const;

private:
  std::size_t inputCount() const { return arguments.size() + parameters.size(); }
  Tokens tokensOf(Sizes leading, const nb::tuple &tensors) const;
  /// Returns the leading sizes of a backward call. A loss has none, so an argument gives them.
  Sizes leadingSizesOf(const nb::tuple &seeds, const nb::tuple &tensors) const;
  /// Returns views of the arguments and then the parameters. An argument that is None gets a shape
  /// and no data, and a parameter that is None is absent.
  Views viewInputs(const nb::tuple &tensors, const Tokens &tokens) const;
  Borrowed allocate(const Matrix &matrix, const ElementType &type, const Sizes &leading,
                    const Tokens &tokens) const {
    if (const std::optional<Sizes> &sizes = matrix.fixedSizes)
      return device.allocate(tupleOf(*sizes), shapeOf(*sizes), type);
    return matrix.shaped(
        device.allocate(tupleOf(leading, matrix.width), {productOf(leading), matrix.width}, type),
        tokens);
  }
  Borrowed view(nb::handle tensor, const Matrix &matrix, const Tokens &tokens, Role role) const {
    if (!matrix.fixedSizes) {
      const Sizes own = matrix.isTable ? device.leadingSizesOf(tensor, role) : Sizes();
      const Sizes &leading = matrix.isTable ? own : tokens.leading;
      return matrix.shaped(device.matrix(tensor, leading, matrix.width, matrix.type, role), tokens);
    }
    // A call on a GPU waits for nothing if the ends of its groups are on the host.
    const bool isEnds = matrix.type.own == DType::I32 || matrix.type.own == DType::I64;
    const Shape shape = shapeOf(*matrix.fixedSizes);
    if (isEnds && nb::getattr(tensor, "is_cpu", nb::none()).is(Py_True))
      return TorchDevice(tensor.attr("device")).whole(tensor, shape, matrix.type, role);
    return device.whole(tensor, shape, matrix.type, role);
  }

  const Function function;
  std::vector<Matrix> arguments, results;
  std::vector<Parameter> parameters;
  const TapeSize tapeSize;
};

Tokens Launcher::tokensOf(Sizes leading, const nb::tuple &tensors) const {
  Tokens tokens{std::move(leading), std::nullopt};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTable)
      continue;
    const std::int64_t count = productOf(tokens.leading),
                       rows = productOf(device.leadingSizesOf(tensors[i], {"argument", i}));
    if (rows != tokens.period.value_or(rows) || (rows == 0 ? count : count % rows) != 0)
      throw Error("expected all tables to have one number of rows, which divides the " +
                  std::to_string(count) + " tokens, but argument " + std::to_string(i) + " has " +
                  std::to_string(rows));
    tokens.period = rows;
  }
  return tokens;
}

Sizes Launcher::leadingSizesOf(const nb::tuple &seeds, const nb::tuple &tensors) const {
  bool hasSeed = false;
  for (std::size_t i = 0; i < results.size(); ++i) {
    hasSeed |= !seeds[i].is_none();
    if (!seeds[i].is_none() && !results[i].fixedSizes)
      return device.leadingSizesOf(seeds[i], {"the gradient of result", i});
  }
  if (!hasSeed)
    throw Error("expected a gradient for at least one result, but all are None");
  for (std::size_t i = 0; i < arguments.size(); ++i)
    if (!tensors[i].is_none() && !arguments[i].fixedSizes && !arguments[i].isTable)
      return device.leadingSizesOf(tensors[i], {"argument", i});
  throw Error("expected an argument with a row for each token, since no gradient has one");
}

Views Launcher::viewInputs(const nb::tuple &tensors, const Tokens &tokens) const {
  Views inputs(inputCount());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Matrix &matrix = arguments[i];
    if (const nb::handle tensor = tensors[i]; !tensor.is_none())
      inputs.add(view(tensor, matrix, tokens, {"argument", i}));
    else if (matrix.fixedSizes)
      inputs.skip({nullptr, matrix.type.own, shapeOf(*matrix.fixedSizes), device.id()});
    else
      inputs.skip(matrix.shaped(
          TensorView{
              nullptr, matrix.type.own, {productOf(tokens.leading), matrix.width}, device.id()},
          tokens));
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

void addExtras(FunctionOptions &options, const Extras *extras) {
  if (!extras)
    return;
  options.casts = extras->casts;
  options.observer = extras->observer.call.get();
  options.groupEnds = extras->ends.get();
}

std::vector<nb::object> Launcher::forward(nb::handle tensors, bool isTraining, nb::handle states,
                                          std::uintptr_t stream, const Extras *extras) const {
  const nb::tuple given = itemsOf(tensors, inputCount(), "arguments and parameters");
  const Tokens tokens = tokensOf(device.leadingSizesOf(given[0], {"argument", 0}), given);
  const Sizes &leading = tokens.leading;
  const Views inputs = viewInputs(given, tokens);
  Views outputs(results.size() + 1);
  for (const Matrix &result : results)
    outputs.add(allocate(result, result.type, leading, tokens));
  std::span<std::byte> tape;
  if (isTraining)
    std::tie(outputs.tensors.emplace_back(), tape) =
        device.allocateBytes(tapeSize.fixedBytes + (static_cast<std::size_t>(productOf(leading)) *
                                                    tapeSize.bytesPerToken));

  const std::span<const TensorView> all = inputs.views, ofArguments = all.first(arguments.size()),
                                    ofParameters = all.last(parameters.size());
  run(states, stream, [&](FunctionOptions &options) {
    addExtras(options, extras);
    if (isTraining)
      function.forward(ofArguments, ofParameters, outputs.views, tape, options);
    else
      function.infer(ofArguments, ofParameters, outputs.views, options);
  });
  return std::move(outputs.tensors);
}

std::vector<nb::object> Launcher::backward(nb::handle tensors, nb::handle tape, nb::handle incoming,
                                           nb::handle wanted, nb::handle states,
                                           std::uintptr_t stream, const Extras *extras) const {
  const nb::tuple given = itemsOf(tensors, inputCount(), "arguments and parameters"),
                  seeds = itemsOf(incoming, results.size(), "result gradients"),
                  flags = itemsOf(wanted, inputCount(), "flags for wanted gradients");
  const Tokens tokens = tokensOf(leadingSizesOf(seeds, given), given);

  const Views inputs = viewInputs(given, tokens);
  const std::span<std::byte> bytes = device.bytesOf(tape, {"the tape"});
  Views ofResults(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    if (const nb::handle seed = seeds[i]; seed.is_none())
      ofResults.skip();
    else
      ofResults.add(view(seed, results[i], tokens, {"the gradient of result", i}));
  Views outputs(inputCount());
  std::vector<Gradient> gradients;
  gradients.reserve(inputCount());
  for (std::size_t i = 0; i < inputCount(); ++i) {
    const nb::handle flag = flags[i];
    const bool adds = !PyBool_Check(flag.ptr());
    if (flag.is(Py_False)) {
      outputs.skip();
    } else if (i < arguments.size()) {
      if (adds)
        throw Error("expected True or False for the gradient of argument " + std::to_string(i));
      const Sizes leading =
          arguments[i].isTable ? device.leadingSizesOf(given[i], {"argument", i}) : tokens.leading;
      outputs.add(allocate(arguments[i], arguments[i].gradientType, leading, tokens));
    } else {
      const auto &[shape, sizes, own, type] = parameters[i - arguments.size()];
      outputs.add(adds ? device.whole(flag, shape, type, {"the gradient to add to"})
                       : device.allocate(sizes, shape, type));
      if (adds && !outputs.tensors.back().is(flag))
        throw Error("expected a gradient that is added to in place to be aligned");
    }
    gradients.emplace_back(outputs.views.back(), adds);
  }

  run(states, stream, [&](FunctionOptions &options) {
    addExtras(options, extras);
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
  nb::class_<GroupEnds>(module, "GroupEnds").def(nb::init<>());
  nb::class_<Extras>(module, "Extras")
      .def(
          "__init__",
          [](Extras *self, std::vector<CastViews> casts, const std::optional<Observer> &observer,
             std::shared_ptr<GroupEnds> ends) {
            new (self) Extras{std::move(casts), observer.value_or(Observer()), std::move(ends)};
          },
          arg("casts"), arg("observer").none(), arg("ends").none() = nb::none());
  nb::class_<Launcher>(module, "Launcher", nb::type_slots(slots.data()))
      .def(nb::init<const Function &, nb::object, const MatrixList &, const ParameterList &,
                    const MatrixList &, std::vector<std::string>,
                    std::pair<std::size_t, std::size_t>, nb::callable,
                    const std::vector<std::size_t> &>(),
           arg("function"), arg("device"), arg("arguments"), arg("parameters"), arg("results"),
           arg("scopes"), arg("tape"), arg("lend"), arg("tables") = std::vector<std::size_t>())
      .def("forward", &Launcher::forward, arg("tensors"), arg("is_training"), arg("states"),
           arg("stream"), arg("extras").none() = nb::none())
      .def("backward", &Launcher::backward, arg("tensors"), arg("tape"), arg("incoming"),
           arg("wanted"), arg("states"), arg("stream"), arg("extras").none() = nb::none());
}

} // namespace f8c::python
