#include "test/support/Model.h"
#include "test/support/RandomGraph.h"

#include <cmath>
#include <utility>

namespace f8c::test {
namespace {

/// `body` makes %y from %a and %b, all of type !t.
std::string binaryText(const std::string &body, DType type = DType::F32) {
  return fmt::format(R"(
    !t = tensor<?x41x{}>
    !mask = tensor<?x41xi1>
    func.func @f(%a: !t {{f8.name = "a"}}, %b: !t {{f8.name = "b"}}) -> (!t {{f8.name = "y"}}) {{
      {}
      return %y : !t
    }})",
                     nameOf(type), body);
}

/// Every pair of some awkward values, then random pairs.
Arrays awkwardPairs(DType type) {
  const Values awkward = {0.0F, -0.0F, 1, -1, 3, INFINITY, -INFINITY, NAN, 0x1p-24F, 49152};
  Arrays in = {{"a", randomArray({9, 41}, 1, 1, type)}, {"b", randomArray({9, 41}, 2, 1, type)}};
  for (std::size_t i = 0; i < awkward.size() * awkward.size(); ++i) {
    in["a"].values[i] = awkward[i / awkward.size()];
    in["b"].values[i] = awkward[i % awkward.size()];
  }
  return in;
}

void expectValues(const std::string &body, DType type,
                  const std::function<float(float, float)> &op) {
  Arrays in = awkwardPairs(type);
  Values want;
  for (std::size_t i = 0; i < in["a"].values.size(); ++i)
    want.push_back(roundReference(type, op(in["a"].values[i], in["b"].values[i])));
  EXPECT_TRUE(sameBits(Model(binaryText(body, type)).infer(in)["y"].values, want))
      << body << " in " << nameOf(type);
}

float maximum(float a, float b) {
  if (std::isunordered(a, b))
    return NAN;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}
float maxnum(float a, float b) { return maximum(std::isnan(a) ? b : a, std::isnan(b) ? a : b); }

TEST(Elementwise, EachOpComputesInF32AndRoundsOnce) {
  const std::map<std::string, float (*)(float, float)> ops = {
      {"arith.addf %a, %b", [](float a, float b) { return a + b; }},
      {"arith.subf %a, %b", [](float a, float b) { return a - b; }},
      {"arith.mulf %a, %b", [](float a, float b) { return a * b; }},
      {"arith.divf %a, %b", [](float a, float b) { return a / b; }},
      {"arith.negf %a", [](float a, float) { return -a; }},
      {"f8.relu %a", [](float a, float) { return a <= 0 ? 0 : a; }},
      {"math.absf %a", [](float a, float) { return std::abs(a); }},
      {"math.copysign %b, %a", [](float a, float b) { return std::copysign(b, a); }},
      {"arith.maximumf %a, %b", maximum},
      {"arith.minimumf %a, %b", [](float a, float b) { return -maximum(-a, -b); }},
      {"arith.maxnumf %a, %b", maxnum},
      {"arith.minnumf %a, %b", [](float a, float b) { return -maxnum(-a, -b); }}};
  for (const auto &[text, op] : ops)
    for (DType type : {DType::BF16, DType::F16, DType::F32})
      expectValues("%y = " + text + " : !t", type, op);
}

TEST(Elementwise, AFusedChainRoundsAfterEachOp) {
  for (DType type : {DType::BF16, DType::F16, DType::F32})
    expectValues("%p = arith.mulf %a, %b : !t\n %y = arith.addf %p, %a : !t", type,
                 [&](float a, float b) { return roundReference(type, a * b) + a; });
}

TEST(Elementwise, EveryComparison) {
  // Which of less, equal, greater and unordered each predicate accepts.
  const std::map<std::string, std::string> predicates = {
      {"false", ""},  {"oeq", "="},   {"ogt", ">"},  {"oge", ">="},   {"olt", "<"},   {"ole", "<="},
      {"one", "<>"},  {"ord", "<=>"}, {"ueq", "=?"}, {"ugt", ">?"},   {"uge", ">=?"}, {"ult", "<?"},
      {"ule", "<=?"}, {"une", "<>?"}, {"uno", "?"},  {"true", "<=>?"}};
  for (const auto &[name, accepted] : predicates)
    expectValues("%m = arith.cmpf " + name + ", %a, %b : !t\n %n = arith.negf %b : !t\n" +
                     "%y = arith.select %m, %a, %n : !mask, !t",
                 DType::F32, [&](float a, float b) {
                   const char ordered = "<=>"[(a >= b ? 1 : 0) + (a > b ? 1 : 0)];
                   return accepted.find(std::isunordered(a, b) ? '?' : ordered) != std::string::npos
                              ? a
                              : -b;
                 });
}

TEST(Elementwise, AFusedMultiplyAddRoundsOnce) {
  expectValues("%y = math.fma %a, %a, %b : !t", DType::F32,
               [](float a, float b) { return std::fma(a, a, b); });
}

TEST(Elementwise, ANanHasNoSignToCopy) {
  expectValues("%n = arith.negf %a : !t\n %y = math.copysign %b, %n : !t", DType::F32,
               [](float a, float b) { return std::copysign(b, std::isnan(a) ? 1 : -a); });
}

TEST(Elementwise, Clamp) {
  expectValues("%low = arith.negf %b : !t\n %y = math.clampf %a to [%low, %b] : !t", DType::F32,
               [](float a, float b) { return -maximum(-maximum(a, -b), -b); });
}

TEST(Elementwise, MasksCombine) {
  const std::map<std::string, std::function<bool(bool, bool)>> ops = {
      {"andi", std::logical_and()}, {"ori", std::logical_or()}, {"xori", std::not_equal_to()}};
  for (const auto &[name, op] : ops)
    expectValues(fmt::format(R"(%m = arith.cmpf ole, %a, %b : !t
                                %n = arith.cmpf oge, %a, %b : !t
                                %both = arith.{} %m, %n : !mask
                                %y = arith.uitofp %both : !mask to !t)",
                             name),
                 DType::BF16, [&](float a, float b) { return op(a <= b, a >= b) ? 1.0F : 0.0F; });
}

TEST(Elementwise, TruncationRoundsToNearestEvenAroundEveryTie) {
  for (DType type : {DType::BF16, DType::F16}) {
    const Array x = asMatrix(valuesAroundTies(type), 203);
    Values want = x.values;
    for (float &value : want)
      value = roundReference(type, value);
    Model model(fmt::format(R"(
      func.func @f(%x: tensor<?x203xf32>) -> tensor<?x203x{0}> {{
        %y = arith.truncf %x : tensor<?x203xf32> to tensor<?x203x{0}>
        return %y : tensor<?x203x{0}>
      }})",
                            nameOf(type)));
    EXPECT_TRUE(sameBits(model.infer({{"arg0", x}})["result0"].values, want));
  }
}

TEST(Elementwise, LanesPastTheEdgeReachNoAmax) {
  // In those lanes the quotient is 0 / 0.
  Model model(R"(
    !t = tensor<3x5xbf16>
    func.func @f(%x: !t) -> tensor<f32> {
      %c = arith.constant dense<2.0> : !t
      %one = arith.divf %x, %x : !t
      %two = arith.mulf %one, %c : !t
      %q, %s = f8.quantize %two : (!t) -> (tensor<3x5xf8E4M3FN>, tensor<f32>)
      return %s : tensor<f32>
    })");
  EXPECT_EQ(model.infer({{"arg0", filledArray({3, 5}, 7)}})["result0"].values, Values{224});
}

/// Holds every gradient of an f32 model to central differences of the sum of result * gradient.
/// With a step of 2^-7, f32 noise and the third derivative each stay below about 10^-4.
void expectFiniteDifferences(const std::string &text, const std::function<void(Arrays &)> &adjust) {
  constexpr float step = 0x1p-7F;
  Model model(text, {.recipe = "none"});
  Arrays in = randomInputs(model.module, 2, 1);
  adjust(in);
  auto loss = [&](float &element, float value) {
    const float original = std::exchange(element, value);
    double sum = 0;
    for (auto &[name, result] : model.infer(in))
      for (std::size_t i = 0; i < result.values.size(); ++i)
        sum += double{result.values[i]} * in[name + ".grad"].values[i];
    element = original;
    return sum;
  };
  for (auto &[name, gradient] : model.step(in)) {
    if (!name.ends_with(".grad"))
      continue;
    Values &values = in.at(name.substr(0, name.size() - 5)).values;
    for (std::size_t i = 0; i < values.size(); ++i)
      ASSERT_NEAR(gradient.values[i],
                  (loss(values[i], values[i] + step) - loss(values[i], values[i] - step)) /
                      (2 * step),
                  2e-4)
          << name << "[" << i << "] of " << text;
  }
}

TEST(Gradients, EachOpAgreesWithFiniteDifferences) {
  // Whole numbers for a and odd halves for b keep clear of every kink and pole.
  auto avoidKinks = [](Arrays &in) {
    for (float &a : in["a"].values)
      a = std::copysign(std::ceil(std::abs(a) * 2), a);
    for (float &b : in["b"].values)
      b = std::copysign(std::ceil(std::abs(b) * 2) + 0.5F, b);
  };
  for (const char *op :
       {"addf", "subf", "mulf", "divf", "maximumf", "minimumf", "maxnumf", "minnumf"})
    expectFiniteDifferences(binaryText(fmt::format("%y = arith.{} %a, %b : !t", op)), avoidKinks);
  for (const char *body :
       {"%y = f8.relu %a : !t", "%y = arith.negf %b : !t", "%y = arith.mulf %a, %a : !t",
        "%y = math.absf %a : !t", "%y = math.copysign %a, %b : !t", "%y = math.fma %a, %b, %a : !t",
        "%m = arith.cmpf olt, %a, %b : !t\n %y = arith.select %m, %a, %b : !mask, !t"})
    expectFiniteDifferences(binaryText(body), avoidKinks);
  expectFiniteDifferences(binaryText(R"(%high = math.absf %b : !t
                                        %low = arith.negf %high : !t
                                        %y = math.clampf %a to [%low, %high] : !t)"),
                          avoidKinks);
}

TEST(Gradients, ANetworkWithTiedWeightsAgreesWithFiniteDifferences) {
  expectFiniteDifferences(R"(
    !t = tensor<?x5xf32>
    !w = tensor<5x5xf32>
    func.func @f(%x: !t) -> (!t, tensor<?x3xf32>, !t) {
      %w = f8.param "w" : !w
      %gate = f8.param "gate" : !w
      %b = f8.param "b" : tensor<5xf32>
      %head = f8.param "head" : tensor<3x5xf32>
      %unused = f8.param "unused" : tensor<2xf32>
      %h = f8.linear %x, %w, %b : (!t, !w, tensor<5xf32>) -> !t
      %gated = arith.mulf %w, %gate : !w
      %g = f8.linear %h, %gated, %b : (!t, !w, tensor<5xf32>) -> !t
      %p = arith.mulf %g, %h : !t
      %y = arith.addf %p, %x : !t
      %z = f8.linear %y, %head : (!t, tensor<3x5xf32>) -> tensor<?x3xf32>
      return %y, %z, %x : !t, tensor<?x3xf32>, !t
    })",
                          [](Arrays &) {});
}

TEST(Gradients, KinksFollowPyTorch) {
  const Arrays in = {{"a", asMatrix({0, NAN, 1}, 41)},
                     {"b", asMatrix({0, 1, NAN}, 41)},
                     {"y.grad", filledArray({1, 41}, 1)}};
  auto firstThree = [&](const std::string &op, const std::string &name) {
    Values values = Model(binaryText("%y = " + op + " : !t")).step(in)[name].values;
    values.resize(3);
    return values;
  };
  EXPECT_EQ(firstThree("f8.relu %a", "a.grad"), Values({0, 1, 1}));
  EXPECT_EQ(firstThree("math.absf %a", "a.grad"), Values({0, 0, 1}));
  EXPECT_EQ(firstThree("math.clampf %a to [%b, %a]", "a.grad"), Values({1, 0, 0}));
  EXPECT_EQ(firstThree("arith.maximumf %a, %b", "a.grad"), Values({0.5, 1, 1}));
  EXPECT_EQ(firstThree("arith.maxnumf %a, %b", "a.grad"), Values({1, 0, 1}));
  EXPECT_EQ(firstThree("arith.maxnumf %a, %b", "b.grad"), Values({0, 1, 0}));
}

TEST(Gradients, PartsAddUpInProgramOrder) {
  Model model(R"(
    !t = tensor<1xbf16>
    func.func @f(%x: !t) -> (!t, !t, !t) {
      %a = f8.relu %x : !t
      %b = f8.relu %x : !t
      return %a, %b, %x : !t, !t, !t
    })");
  // In bf16, (1 + 1) + 256 is 258, but (256 + 1) + 1 is 256.
  EXPECT_EQ(model
                .step({{"arg0", {{1}, {1}}},
                       {"result0.grad", {{1}, {1}}},
                       {"result1.grad", {{1}, {1}}},
                       {"result2.grad", {{1}, {256}}}})["arg0.grad"]
                .values,
            Values{258});
}

} // namespace
} // namespace f8c::test
