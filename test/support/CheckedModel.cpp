#include "test/support/CheckedModel.h"

#include <cmath>

namespace f8c::test {
namespace {

constexpr double checkedEps = 0.25;

} // namespace

using CheckedValue = CheckedModel::Value;

Shape CheckedValue::shapeWith(std::size_t dropped, const Shape &added) const {
  Shape changed;
  for (std::size_t axis = 0; axis + dropped < shape.rank(); ++axis)
    changed.append(shape[axis]);
  for (const std::int64_t size : added)
    changed.append(size);
  return changed;
}

Shape CheckedModel::sized(const Shape &shape) const {
  Shape known;
  for (const std::int64_t size : shape)
    known.append(size == Shape::dynamic ? sizes[known.rank()] : size);
  return known;
}

std::size_t CheckedModel::define(Scalar scalar) {
  scalars.push_back(std::move(scalar));
  return scalars.size() - 1;
}

CheckedValue CheckedModel::input(const std::string &name, ModelValue handle, const Shape &shape) {
  const Array array = randomArray(sized(shape), inputs.size(), 1, DType::F32);
  inputs[name] = array;
  Value value{handle, shape, {}};
  for (const float element : array.values)
    value.scalars.push_back(define({element}));
  return value;
}

CheckedValue CheckedModel::argument(const Shape &shape, bool frozen) {
  const std::string name = fmt::format("a{}", inputs.size());
  const Value value =
      input(name, builder.argument(name, DType::F32, shape, {.frozen = frozen}), shape);
  return frozen ? value : leaves[name] = value;
}

CheckedValue CheckedModel::parameter(const Shape &shape) {
  const std::string name = fmt::format("p{}", inputs.size());
  return leaves[name] = input(name, builder.parameter(name, DType::F32, shape), shape);
}

void CheckedModel::result(const Value &value) {
  const std::string name = fmt::format("y{}", results.size());
  builder.result(name, value.handle);
  results[name] = value;
  inputs[name + ".grad"] = randomArray(sized(value.shape), inputs.size(), 1, DType::F32);
}

CheckedValue CheckedModel::reshape(const Value &x, const Shape &shape) {
  return {builder.reshape(x.handle, shape), shape, x.scalars};
}

std::vector<CheckedValue> CheckedModel::split(const Value &x,
                                              const std::vector<std::int64_t> &widths) {
  std::vector<Value> slices;
  for (const ModelValue handle : builder.split(x.handle, widths))
    slices.push_back({handle, x.shapeWith(1, {widths[slices.size()]}), {}});
  for (std::size_t next = 0; next < x.scalars.size();)
    for (Value &slice : slices)
      for (std::int64_t column = 0; column < slice.width(); ++column)
        slice.scalars.push_back(x.scalars[next++]);
  return slices;
}

CheckedValue CheckedModel::concat(const std::vector<Value> &pieces) {
  std::vector<ModelValue> handles;
  handles.reserve(pieces.size());
  std::int64_t width = 0;
  for (const Value &piece : pieces) {
    handles.push_back(piece.handle);
    width += piece.width();
  }
  Value whole{builder.concat(handles), pieces[0].shapeWith(1, {width}), {}};
  for (std::int64_t row = 0; row < std::ssize(pieces[0].scalars) / pieces[0].width(); ++row)
    for (const Value &piece : pieces)
      for (std::int64_t column = 0; column < piece.width(); ++column)
        whole.scalars.push_back(piece.scalars[(row * piece.width()) + column]);
  return whole;
}

CheckedValue CheckedModel::broadcast(const Value &x, const Value &like) {
  const Shape to = sized(like.shape);
  Value spread{builder.broadcast(x.handle, like.handle), like.shape, {}};
  for (std::int64_t index = 0; index < to.elements(); ++index) {
    std::int64_t source = 0, stride = 1, rest = index;
    for (std::size_t back = 1; back <= x.shape.rank(); ++back) {
      const std::int64_t size = to[to.rank() - back];
      if (x.shape[x.shape.rank() - back] != 1)
        source += rest % size * std::exchange(stride, stride * size);
      rest /= size;
    }
    spread.scalars.push_back(x.scalars[source]);
  }
  return spread;
}

CheckedValue CheckedModel::add(const Value &a, const Value &b) {
  Value sum{builder.add(a.handle, b.handle), a.shape, a.scalars};
  for (std::size_t i = 0; std::size_t &own : sum.scalars) {
    const std::size_t other = b.scalars[i++];
    own = define({at(own) + at(other), {{own, 1}, {other, 1}}});
  }
  return sum;
}

CheckedValue CheckedModel::multiply(const Value &a, const Value &b) {
  Value product{builder.multiply(a.handle, b.handle), a.shape, a.scalars};
  for (std::size_t i = 0; std::size_t &own : product.scalars) {
    const std::size_t other = b.scalars[i++];
    own = define({at(own) * at(other), {{own, at(other)}, {other, at(own)}}});
  }
  return product;
}

CheckedValue CheckedModel::negate(const Value &x) {
  Value negated{builder.elementwise("arith.negf", {x.handle}), x.shape, x.scalars};
  for (std::size_t &own : negated.scalars)
    own = define({-at(own), {{own, -1}}});
  return negated;
}

CheckedValue CheckedModel::selectAbove(const Value &test, const Value &a, const Value &b) {
  const ModelValue mask = builder.compare("ogt", test.handle, b.handle);
  Value chosen{builder.elementwise("arith.select", {mask, a.handle, b.handle}), a.shape, a.scalars};
  for (std::size_t i = 0; i < a.scalars.size(); ++i)
    chosen.scalars[i] = at(test.scalars[i]) > at(b.scalars[i]) ? a.scalars[i] : b.scalars[i];
  return chosen;
}

CheckedValue CheckedModel::norm(const Value &x, const Value &gain, bool centers) {
  const NormOptions options{.gain = gain.handle};
  Value normed{centers ? builder.layerNorm(x.handle, checkedEps, options)
                       : builder.rmsNorm(x.handle, checkedEps, options),
               x.shape, x.scalars};
  const auto width = static_cast<double>(x.width());
  for (auto row = normed.scalars.begin(); row != normed.scalars.end(); row += x.width()) {
    const std::span<std::size_t> elements(row, x.width());
    Scalar mean{0}, variance{checkedEps};
    for (const std::size_t own : centers ? elements : elements.first(0)) {
      mean.value += at(own) / width;
      mean.operands.emplace_back(own, 1 / width);
    }
    const std::size_t center = define(mean);
    for (std::size_t &own : elements) {
      own = define({at(own) - at(center), {{own, 1}, {center, -1}}});
      variance.value += at(own) * at(own) / width;
      variance.operands.emplace_back(own, 2 * at(own) / width);
    }
    const double inverse = 1 / std::sqrt(variance.value);
    const std::size_t factor = define({inverse, {{define(variance), -std::pow(inverse, 3) / 2}}});
    for (std::size_t column = 0; std::size_t &own : elements) {
      const std::size_t g = gain.scalars[column++];
      own = define({at(own) * inverse * at(g),
                    {{own, inverse * at(g)}, {factor, at(own) * at(g)}, {g, at(own) * inverse}}});
    }
  }
  return normed;
}

Arrays CheckedModel::expectStep(const CompileOptions &options) const {
  std::vector<double> gradients(scalars.size());
  for (const auto &[name, value] : results)
    for (std::size_t i = 0; i < value.scalars.size(); ++i)
      gradients[value.scalars[i]] += inputs.at(name + ".grad").values[i];
  for (std::size_t own = scalars.size(); own-- > 0;)
    for (const auto &[operand, derivative] : scalars[own].operands)
      gradients[operand] += gradients[own] * derivative;

  const Arrays got = Model(text(), options).step(inputs);
  // A wrong element is off by about the size of a typical one, and f32's rounding by a millionth.
  auto expectNear = [&](const std::string &name, const Value &value, const auto &exact) {
    double largest = 1;
    for (const std::size_t own : value.scalars)
      largest = std::max(largest, std::abs(exact(own)));
    ASSERT_EQ(got.at(name).shape, sized(value.shape)) << name;
    for (std::size_t i = 0; i < value.scalars.size(); ++i)
      ASSERT_NEAR(got.at(name).values[i], exact(value.scalars[i]), 2e-5 * largest)
          << name << "[" << i << "] of\n"
          << text();
  };
  for (const auto &[name, value] : results)
    expectNear(name, value, [&](std::size_t own) { return at(own); });
  for (const auto &[name, value] : leaves)
    expectNear(name + ".grad", value, [&](std::size_t own) { return gradients[own]; });
  return got;
}

} // namespace f8c::test
