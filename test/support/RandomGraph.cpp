#include "test/support/RandomGraph.h"

#include <fmt/format.h>

#include <random>

namespace f8c::test {
namespace {

struct Node {
  std::string name;
  int width;
  std::string element;

  std::string type(const std::string &of = "") const {
    return fmt::format("tensor<?x{}x{}>", width, of.empty() ? element : of);
  }
};

class GraphWriter {
public:
  explicit GraphWriter(unsigned seed) : engine(seed) {}

  std::string write() {
    const int width = pickWidth();
    const std::string element = pickElement();
    nodes = {{"%a", width, element}, {"%b", width, element}};
    const std::string arguments =
        fmt::format("%a: {0}, %b: {0}{1}", nodes[0].type(), oneIn(3) ? " {f8.frozen}" : "");
    for (int i = 0; i < 10; ++i)
      addOp(recent());

    std::vector<std::string> names, types;
    for (const Node &result : {nodes.back(), recent(), pick(nodes)}) {
      names.push_back(result.name);
      types.push_back(result.type());
    }
    return fmt::format("func.func @graph({0}) -> ({1}) {{\n{2}  return {3} : {1}\n}}\n", arguments,
                       fmt::join(types, ", "), body, fmt::join(names, ", "));
  }

private:
  bool oneIn(unsigned count) { return engine() % count == 0; }
  template <typename T>
  T pick(const std::vector<T> &options) {
    return options[engine() % options.size()];
  }
  int pickWidth() { return pick<int>({1, 10, 16, 33, 64, 130}); }
  std::string pickElement() { return pick<std::string>({"bf16", "bf16", "f16", "f32"}); }
  Node recent() { return nodes[nodes.size() - 1 - (engine() % 2)]; }
  Node partnerOf(const Node &node) {
    std::vector<Node> alike = nodes;
    std::erase_if(alike, [&](const Node &other) { return other.type() != node.type(); });
    return pick(alike);
  }

  std::string define(const std::string &op) {
    std::string name = fmt::format("%{}", count++);
    body += fmt::format("  {} = {}\n", name, op);
    return name;
  }
  void add(Node like, const std::string &op) {
    like.name = define(op);
    nodes.push_back(like);
  }
  std::string parameter(const std::string &type) {
    if (!parameters.contains(type) || oneIn(2))
      parameters[type] =
          define(fmt::format("f8.param \"p{}\" {}: {}", count, oneIn(6) ? "{frozen} " : "", type));
    return parameters[type];
  }

  std::string pickCast() {
    return pick<std::string>({"scaling = dynamic", "power_of_two = true",
                              "scaling = static, scale = 8", "scaling = delayed, history = 1",
                              "scaling = delayed, margin = 1",
                              "scaling = delayed, history = 2, amax = most_recent"});
  }

  void addLinear(const Node &x) {
    const Node y{"", oneIn(2) ? x.width : pickWidth(), oneIn(4) ? pickElement() : x.element};
    const std::string weightType = fmt::format("tensor<{}x{}x{}>", y.width, x.width, pickElement());
    std::string operands = x.name + ", " + parameter(weightType),
                types = x.type() + ", " + weightType;
    if (!oneIn(3)) {
      const std::string biasType = fmt::format("tensor<{}x{}>", y.width, pickElement());
      operands += ", " + parameter(biasType);
      types += ", " + biasType;
    }
    auto recipe = pick<std::string>({"tensorwise", "delayed", "delayed", "none"});
    for (const char *use : {"input", "weight", "grad_output", "input_for_grad_weight",
                            "weight_for_grad_input", "grad_output_for_grad_weight"})
      if (oneIn(4))
        recipe += fmt::format(", {} = <{}>", use, pickCast());
    for (const char *gemm : {"gemm_grad_input", "gemm_grad_weight"})
      if (oneIn(3))
        recipe +=
            fmt::format(", {} = <{}>", gemm, oneIn(2) ? "high_precision = true" : "dtype = f32");
    add(y, fmt::format("f8.linear {} {{recipe = #f8.recipe<{}>}} : ({}) -> {}", operands, recipe,
                       types, y.type()));
  }

  /// Goes through float8 and back, and multiplies by the input so that a gradient flows.
  void addQuantize(const Node &x) {
    const std::string q = fmt::format("%q{}", count), type = x.type("f8E4M3FN");
    body +=
        fmt::format("  {}:2 = f8.quantize {} {{cast = #f8.cast<scaling = {}, margin = 8>}} : ({}) "
                    "-> ({}, tensor<f32>)\n",
                    q, x.name, oneIn(2) ? "delayed" : "dynamic", x.type(), type);
    const std::string wide = define(fmt::format("arith.extf {}#0 : {} to {}", q, type, x.type()));
    add(x, fmt::format("arith.mulf {}, {} : {}", wide, x.name, x.type()));
  }

  void addOp(const Node &x) {
    const Node other = partnerOf(x);
    const unsigned kind = engine() % 12;
    if (kind < 4) {
      addLinear(x);
    } else if (kind < 6) {
      add(x, fmt::format("{} {} : {}", oneIn(3) ? "arith.negf" : "f8.relu", x.name, x.type()));
    } else if (kind < 9) {
      add(x, fmt::format("arith.{} {}, {} : {}",
                         pick<std::string>({"addf", "addf", "subf", "mulf", "mulf", "divf",
                                            "maximumf", "minimumf", "maxnumf", "minnumf"}),
                         x.name, other.name, x.type()));
    } else if (kind == 9) {
      const std::string mask =
          define(fmt::format("arith.cmpf ult, {}, {} : {}", x.name, other.name, x.type()));
      add(x, fmt::format("arith.select {}, {}, {} : {}, {}", mask, x.name, other.name, x.type("i1"),
                         x.type()));
    } else if (kind == 10) {
      addQuantize(x);
    } else {
      const Node y{"", x.width, x.element == "f32" ? "bf16" : "f32"};
      add(y, fmt::format("arith.{} {} : {} to {}", y.element == "f32" ? "extf" : "truncf", x.name,
                         x.type(), y.type()));
    }
  }

  std::mt19937 engine;
  std::vector<Node> nodes;
  /// The latest of each type.
  std::map<std::string, std::string> parameters;
  std::string body;
  int count = 0;
};

} // namespace

std::string randomGraph(unsigned seed) { return GraphWriter(seed).write(); }

unsigned randomGraphCount() {
  const char *variable = std::getenv("F8C_TEST_GRAPHS");
  return variable ? std::stoul(variable) : 24;
}

Arrays randomInputs(const Module &module, std::int64_t rows, unsigned seed, float spread) {
  Arrays inputs;
  auto addAll = [&](const std::vector<TensorInfo> &infos, const std::string &suffix, float factor) {
    for (const TensorInfo &info : infos) {
      Shape shape;
      for (std::int64_t size : info.shape)
        shape.append(size == Shape::dynamic ? rows : size);
      inputs[info.name + suffix] =
          randomArray(shape, (seed * 100) + inputs.size(), spread * factor, info.dtype);
    }
  };
  addAll(module.arguments(), "", 1);
  addAll(module.parameters(), "", 0.2F);
  addAll(module.results(), ".grad", 0.1F);
  return inputs;
}

} // namespace f8c::test
