#include "test/support/Experts.h"

#include "f8c/ModelBuilder.h"
#include "test/support/RandomGraph.h"

namespace f8c::test {

std::string groupedText(std::int64_t experts, std::int64_t k, std::int64_t n,
                        const std::string &recipe, bool transposed) {
  return fmt::format(R"(
    !x = tensor<?x{1}xbf16>
    !ends = tensor<{0}xi32>
    !w = tensor<{0}x{4}x{5}xbf16>
    !b = tensor<{0}x{2}xbf16>
    !y = tensor<?x{2}xbf16>
    func.func @grouped(%x: !x {{f8.name = "x"}}, %ends: !ends {{f8.name = "ends"}})
        -> (!y {{f8.name = "y"}}) {{
      %w = f8.param "w" : !w
      %b = f8.param "b" : !b
      %y = f8.grouped_linear %x, %w, %ends, %b {{recipe = #f8.recipe<{3}>{6}}}
          : (!x, !w, !ends, !b) -> !y
      return %y : !y
    }})",
                     experts, k, n, recipe, transposed ? k : n, transposed ? n : k,
                     transposed ? ", transposed" : "");
}

std::string expertsText(const ExpertSizes &sizes, const std::string &recipe) {
  const auto [experts, each, width, hidden] = sizes;
  ModelBuilder model("experts");
  const ModelValue x = model.argument("x", DType::BF16, {Shape::dynamic, width}),
                   choices = model.argument("choices", DType::I64, {Shape::dynamic, each}),
                   weights = model.argument("weights", DType::BF16, {Shape::dynamic, each, 1}),
                   up = model.parameter("up", DType::BF16, {experts, 2 * hidden, width}),
                   down = model.parameter("down", DType::BF16, {experts, width, hidden});
  const auto [ends, order] = model.route(choices, experts, {.allowNone = true});
  const std::vector<ModelValue> halves =
      model.split(model.groupedLinear(model.dispatch(x, order), up, ends, {.recipe = recipe}),
                  {hidden, hidden});
  const ModelValue gated = model.multiply(model.silu(halves[0]), halves[1]);
  const ModelValue weighted =
      model.multiply(gated, model.broadcast(model.dispatch(weights, order), gated));
  model.result("y",
               model.combine(model.groupedLinear(weighted, down, ends, {.recipe = recipe}), order));
  return model.text().text;
}

Arrays expertInputs(const Module &module, std::int64_t tokens, unsigned seed, std::int64_t below) {
  Arrays inputs = randomInputs(module, tokens, seed);
  std::mt19937 engine(seed);
  for (float &choice : inputs.at("choices").values)
    choice = static_cast<float>(engine() % below);
  return inputs;
}

Array endsOf(const std::vector<std::int64_t> &counts) {
  Array ends{{std::ssize(counts)}, {}};
  for (std::int64_t total = 0; const std::int64_t count : counts)
    ends.values.push_back(static_cast<float>(total += count));
  return ends;
}

Array rowsOf(const Array &array, std::int64_t first, std::int64_t count) {
  Shape shape = array.shape;
  shape[0] = 1;
  const std::int64_t each = shape.elements();
  shape[0] = count;
  const auto begin = array.values.begin() + (first * each);
  return {shape, {begin, begin + (count * each)}};
}

} // namespace f8c::test
