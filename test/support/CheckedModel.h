#pragma once

#include "test/support/Model.h"

#include "f8c/ModelBuilder.h"

namespace f8c::test {

/// Builds a model of f32, and beside it the same computation on scalars in double precision, with
/// its gradients. Every dynamic dimension has the size that `sizes` gives for its position.
class CheckedModel {
public:
  struct Value {
    std::int64_t width() const { return shape[shape.rank() - 1]; }
    /// Returns `shape` with its last `dropped` dimensions replaced by `added`.
    Shape shapeWith(std::size_t dropped, const Shape &added) const;

    ModelValue handle;
    /// With `Shape::dynamic` where the model has it.
    Shape shape;
    /// The scalar behind each element.
    std::vector<std::size_t> scalars;
  };

  explicit CheckedModel(const Shape &sizes) : sizes(sizes) {}

  /// These two get seeded random values.
  Value argument(const Shape &shape, bool frozen = false);
  Value parameter(const Shape &shape);
  void result(const Value &value);

  Value reshape(const Value &x, const Shape &shape);
  std::vector<Value> split(const Value &x, const std::vector<std::int64_t> &widths);
  Value concat(const std::vector<Value> &pieces);
  Value broadcast(const Value &x, const Value &like);
  Value add(const Value &a, const Value &b);
  Value multiply(const Value &a, const Value &b);
  Value negate(const Value &x);
  /// `a` where `test` is above `b`, and otherwise `b`.
  Value selectAbove(const Value &test, const Value &a, const Value &b);
  Value norm(const Value &x, const Value &gain, bool centers);

  std::string text() const { return builder.text().text; }
  /// Runs a step, and holds every result and gradient to the scalars'. Returns them.
  Arrays expectStep(const CompileOptions &options = {}) const;

private:
  struct Scalar {
    double value;
    /// Each operand, and the derivative with respect to it.
    std::vector<std::pair<std::size_t, double>> operands = {};
  };

  Shape sized(const Shape &shape) const;
  std::size_t define(Scalar scalar);
  Value input(const std::string &name, ModelValue handle, const Shape &shape);
  double at(std::size_t scalar) const { return scalars[scalar].value; }

  const Shape sizes;
  ModelBuilder builder{"checked"};
  std::vector<Scalar> scalars;
  Arrays inputs;
  std::map<std::string, Value> leaves, results;
};

} // namespace f8c::test
