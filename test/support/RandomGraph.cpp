#include "test/support/RandomGraph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>
#include <regex>

namespace f8c::test {
namespace {

struct Node {
  std::string name;
  int width;
  std::string element, leading;

  std::string type(const std::string &of = "") const {
    return fmt::format("tensor<{}{}x{}>", leading, width, of.empty() ? element : of);
  }
  Node withWidth(int other) const { return {"", other, element, leading}; }
};

/// In their operands, x and y are any values, p is at least 1, and s lies between -1 and 1. That
/// keeps NaN from taking over a graph.
constexpr std::array elementwiseOps = {"f8.relu x",
                                       "arith.addf x, y",
                                       "math.exp s",
                                       "f8.silu x",
                                       "arith.maximumf x, y",
                                       "math.log p",
                                       "math.floor x",
                                       "math.tanh x",
                                       "arith.divf x, p",
                                       "math.sin s",
                                       "f8.gelu x",
                                       "arith.mulf x, y",
                                       "math.exp2 s",
                                       "arith.negf x",
                                       "arith.minimumf x, y",
                                       "math.log2 p",
                                       "math.ceil x",
                                       "math.erf x",
                                       "math.sqrt p",
                                       "math.fma x, y, s",
                                       "f8.sigmoid x",
                                       "arith.subf x, y",
                                       "math.expm1 s",
                                       "math.absf x",
                                       "arith.maxnumf x, y",
                                       "math.log10 p",
                                       "math.trunc x",
                                       "math.erfc x",
                                       "math.rsqrt p",
                                       "math.cos s",
                                       R"(f8.gelu x {approximate = "tanh"})",
                                       "math.copysign x, y",
                                       "math.powf p, s",
                                       "math.round x",
                                       "arith.minnumf x, y",
                                       "math.log1p p",
                                       "math.roundeven x",
                                       "math.clampf x to [s, p]"};
constexpr unsigned stepsInGraph = 10;

class GraphWriter {
public:
  explicit GraphWriter(unsigned seed) : seed(seed), engine(seed) {}

  std::string write() {
    const Node a{"%a", pickWidth(), pickElement(), seed % 4 == 1 ? "?x3x" : "?x"};
    nodes = {a, a};
    nodes[1].name = "%b";
    const std::string arguments = fmt::format("%a: {0}, %b: {0}{1}, %c: {2}", a.type(),
                                              oneIn(3) ? " {f8.frozen}" : "", tokenType());
    for (unsigned step = 0; step < stepsInGraph; ++step) {
      addStructure(recent());
      addElementwise(elementwiseOps.at(((seed * stepsInGraph) + step) % elementwiseOps.size()),
                     recent());
    }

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
  int pickWidth() { return pick<int>({1, 10, 17, 33, 64, 131}); }
  std::string pickElement() { return pick<std::string>({"bf16", "bf16", "f16", "f32"}); }
  Node recent() { return nodes[nodes.size() - 1 - (engine() % 2)]; }
  Node partnerOf(const Node &node) {
    std::vector<Node> alike = nodes;
    std::erase_if(alike, [&](const Node &other) { return other.type() != node.type(); });
    return pick(alike);
  }

  std::string tokenType() const {
    return nodes[0].leading == "?x" ? "tensor<?x1xf32>" : "tensor<?x1x1xf32>";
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
    const Node y{"", oneIn(2) ? x.width : pickWidth(), oneIn(4) ? pickElement() : x.element,
                 x.leading};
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
    if (oneIn(2))
      recipe = pick<std::string>({"rowwise", "rowwise_with_gw_hp", "blockwise", "mxfp8"});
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

  std::string spread(const std::string &value, const std::string &type, const Node &like) {
    return define(fmt::format("f8.broadcast {0}, {1} : ({2}, {3}) -> {3}", value, like.name, type,
                              like.type()));
  }

  /// Adds its result to `x`, so that a flat op does not cut the gradient off.
  void addElementwise(std::string op, const Node &x) {
    auto with = [&](const std::string &text) { return define(text + " : " + x.type()); };
    auto replace = [&](const char *letter, const std::function<std::string()> &make) {
      if (const std::regex word(fmt::format(R"(\b{}\b)", letter)); std::regex_search(op, word))
        op = std::regex_replace(op, word, make());
    };
    replace("x", [&] { return x.name; });
    replace("y", [&] { return partnerOf(x).name; });
    replace("s", [&] { return with("math.tanh " + x.name); });
    replace("p", [&] {
      const std::string one = spread(define("arith.constant 1.0 : f32"), "f32", x);
      return with(fmt::format("arith.addf {}, {}", one, with("math.absf " + x.name)));
    });
    const std::string result = with(op);
    if (oneIn(2))
      add(x, fmt::format("arith.addf {}, {} : {}", result, x.name, x.type()));
    else
      nodes.push_back({result, x.width, x.element, x.leading});
  }

  void addNorm(const Node &x) {
    std::string operands = x.name, types = x.type();
    for (unsigned count = engine() % 3; count > 0; --count) {
      const std::string type = fmt::format("tensor<{}x{}>", x.width, pickElement());
      operands += ", " + parameter(type);
      types += ", " + type;
    }
    add(x, fmt::format("f8.{} {} {{eps = 1.0e-2}} : ({}) -> {}",
                       oneIn(2) ? "rms_norm" : "layer_norm", operands, types, x.type()));
  }

  void addSplit(const Node &x) {
    const int first = x.width > 16 && oneIn(2) ? 16 : x.width / 2;
    const Node a = x.withWidth(first), b = x.withWidth(x.width - first);
    const std::string name = fmt::format("%s{}", count++);
    body += fmt::format("  {}:2 = f8.split {} : ({}) -> ({}, {})\n", name, x.name, x.type(),
                        a.type(), b.type());
    nodes.insert(nodes.end(), {{name + "#0", a.width, a.element, a.leading},
                               {name + "#1", b.width, b.element, b.leading}});
  }

  void addConcat(const Node &x) {
    const Node both = x.withWidth(2 * x.width);
    add(both, fmt::format("f8.concat {0}, {1} : ({2}, {2}) -> {3}", x.name, partnerOf(x).name,
                          x.type(), both.type()));
  }

  /// Gives each head a norm, and moves its first column to its end.
  void addPerHead(const Node &x) {
    const int size = x.width % 32 == 0 ? 32 : x.width % 11 == 0 ? 11 : x.width % 5 == 0 ? 5 : 0;
    if (size == 0)
      return addLinear(x);
    Node head{"", size, x.element, fmt::format("{}{}x", x.leading, x.width / size)};
    head.name = define(fmt::format("f8.reshape {} : ({}) -> {}", x.name, x.type(), head.type()));
    addNorm(head);
    const std::string slices = fmt::format("%s{}", count++);
    const std::string first = head.withWidth(1).type(), rest = head.withWidth(size - 1).type();
    body += fmt::format("  {}:2 = f8.split {} : ({}) -> ({}, {})\n", slices, nodes.back().name,
                        head.type(), first, rest);
    nodes.pop_back();
    const std::string moved = define(fmt::format("f8.concat {0}#1, {0}#0 : ({1}, {2}) -> {3}",
                                                 slices, rest, first, head.type()));
    add(x, fmt::format("f8.reshape {} : ({}) -> {}", moved, head.type(), x.type()));
  }

  void addBroadcast(const Node &x) {
    const std::string rows = x.leading == "?x" || oneIn(2) ? "" : "3x";
    const std::string type = fmt::format("tensor<{}{}xbf16>", rows, oneIn(3) ? 1 : x.width);
    const Node other = pick(nodes);
    std::string factor;
    if (other.width == 1)
      factor = spread(other.name, other.type(), x);
    else
      factor = oneIn(2) ? spread("%c", tokenType(), x) : spread(parameter(type), type, x);
    add(x, fmt::format("arith.mulf {}, {} : {}", x.name, factor, x.type()));
  }

  void addSelect(const Node &x) {
    const Node other = partnerOf(x);
    auto compare = [&](const char *predicate, const Node &with) {
      return define(
          fmt::format("arith.cmpf {}, {}, {} : {}", predicate, x.name, with.name, x.type()));
    };
    const std::string first = compare("ult", other), second = compare("oge", partnerOf(x));
    const std::string mask =
        define(fmt::format("arith.{} {}, {} : {}", pick<std::string>({"andi", "ori", "xori"}),
                           first, second, x.type("i1")));
    const std::string ones =
        define(fmt::format("arith.uitofp {} : {} to {}", first, x.type("i1"), x.type()));
    add(x, fmt::format("arith.select {}, {}, {} : {}, {}", mask, x.name,
                       oneIn(2) ? ones : other.name, x.type("i1"), x.type()));
  }

  void addStructure(const Node &x) {
    const unsigned kind = engine() % 16;
    if (kind < 2) {
      addNorm(x);
    } else if (kind < 4 && x.width > 1) {
      addSplit(x);
    } else if (kind < 6) {
      addBroadcast(x);
    } else if (kind == 6) {
      addSelect(x);
    } else if (kind == 7 && x.leading == "?x") {
      addQuantize(x);
    } else if (kind == 8) {
      const Node y{"", x.width, x.element == "f32" ? "bf16" : "f32", x.leading};
      add(y, fmt::format("arith.{} {} : {} to {}", y.element == "f32" ? "extf" : "truncf", x.name,
                         x.type(), y.type()));
    } else if (kind == 9 && x.width < 100) {
      addConcat(x);
    } else if (kind == 10) {
      addPerHead(x);
    } else {
      addLinear(x);
    }
  }

  unsigned seed;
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
          info.dtype >= DType::I32
              ? filledArray(shape, 0)
              : randomArray(shape, (seed * 100) + inputs.size(), spread * factor, info.dtype);
    }
  };
  addAll(module.arguments(), "", 1);
  addAll(module.parameters(), "", 0.2F);
  addAll(module.results(), ".grad", 0.1F);
  return inputs;
}

} // namespace f8c::test
