/// Bad text that comes through the API, and so passes no check of a file or a flag.

#include "test/support/Model.h"

namespace f8c::test {
namespace {

auto compiling(const std::string &text, const std::string &recipe = "") {
  return [=] { compileForDevice(text, {.recipe = recipe}); };
}

std::string repeat(int count, const std::string &text) {
  std::string all;
  while (count-- > 0)
    all += text;
  return all;
}

TEST(Text, LimitsOfAModelInAString) {
  EXPECT_THAT(compiling(linearText(3, 2) + std::string(16 << 20, ' ')),
              failsWith("larger than the limit of 16 MiB"));
  for (const std::string &slow :
       {"#a = " + repeat(100000, "9"), "!a = tensor<" + repeat(1000000, "1x") + "f32>"})
    EXPECT_THAT(compiling(slow), failsWith(":1: error: a word or number is longer than the limit"));
}

TEST(Text, LimitsOfAliases) {
  auto chain = [](int count, const char *definition) {
    std::string text = "#a0 = 1\n";
    for (int i = 1; i <= count; ++i)
      text += fmt::format(fmt::runtime(definition), i, i - 1);
    return compiling(text + linearText(3, 2));
  };
  EXPECT_THAT(chain(200000, "#a{0} = [#a{1}] "), failsWith("an alias expands past the limit"));
  EXPECT_THAT(chain(60, "#a{0} =\n[#a{1},\n #a{1}]\n"),
              failsWith("an alias expands past the limit"));
  EXPECT_NO_THROW(chain(100, "#a{0} = [#a{1}]\n")());
}

TEST(Text, LimitsOfArgumentsAndResults) {
  const std::string head = "!t = tensor<1xf32> func.func @f(", types = repeat(4096, "!t,") + "!t";
  std::string arguments;
  for (int i = 0; i < 4096; ++i)
    arguments += fmt::format("%a{}: !t,", i);
  EXPECT_THAT(compiling(head + arguments + "%x: !t) -> !t { return %x : !t }"),
              failsWith("expected at most 4096 arguments, but got 4097"));
  EXPECT_THAT(compiling(fmt::format("{0}%x: !t) -> ({1}) {{ return {2}%x : {1} }}", head, types,
                                    repeat(4096, "%x,"))),
              failsWith("expected at most 4096 results, but got 4097"));
  EXPECT_THAT(compiling(head + "%x: tensor<4097xf32>) -> !t { %y:4097 = f8.split %x" +
                        ": (tensor<4097xf32>) -> (" + types + ") return %y#0 : !t }"),
              failsWith("expected at most 4096 results, but got 4097"));
}

TEST(Text, LimitsOfARecipe) {
  auto withDtype = [](const std::string &type) {
    return compiling(linearText(3, 2), "tensorwise, input = <dtype = " + type + ">");
  };
  EXPECT_THAT(withDtype(repeat(100000, "(")), failsWith("longer than the limit of 4096 bytes"));
  EXPECT_THAT(withDtype(repeat(1000, "(")), failsWith("nested deeper than the limit of 128"));
  EXPECT_THAT(withDtype("memref<f32, affine_map<() -> ()>>"),
              failsWith("no use for an affine_map"));
}

TEST(Text, AStrayCharacterIsNeverSkipped) {
  const std::string recipe = "delayed, input = #f8.cast<history = 3>@";
  EXPECT_THAT(compiling(linearText(3, 2), recipe), failsWith("@ identifier expected"));
  EXPECT_THAT(compiling(linearText(3, 2, recipe)), failsWith("@ identifier expected"));
  EXPECT_THAT(compiling(linearText(3, 2), "none> \"-"), failsWith("in string literal"));
}

/// A model whose first line is `line`. The attributes are those of its module and its function.
std::string modelWith(const std::string &line, const std::string &ofModule = "",
                      const std::string &ofFunction = "") {
  return fmt::format("!t = tensor<4x4xf32>\nmodule attributes {{{}}} {{\n"
                     "func.func @f(%x: !t) -> !t attributes {{{}}} {{\n{}\nreturn %x : !t\n}}\n}}",
                     ofModule, ofFunction, line);
}

TEST(Text, AnErrorSaysWhatToWrite) {
  auto linear = [](const std::string &attributes) {
    return "%y = f8.linear %x, %x {" + attributes + "} : (!t, !t) -> !t";
  };
  const std::map<std::string, std::string> cases = {
      {"%c = arith.constant 1e-5 : f32", "write 1.0e-5"},
      {"%c = arith.constant -2E5 : f32", "write -2.0E5"},
      {"%c = arith.constant dense<1e-5> : !t", "write 1.0e-5"},
      {"%c = arith.constant .5 : f32", "write 0.5"},
      {"%c = arith.constant 1.5f : f32", "write 1.5"},
      {"%c = arith.constant 2 : f32", "decimal point"},
      {"%c = arith.constant dense<2> : !t", "decimal point"},
      {"%c = arith.constant -inf : f32", "0xFF800000"},
      {"%y = f8.rms_norm %x {eps = .5} : (!t) -> !t", "write 0.5"},
      {"%y = f8.rms_norm %x {epsilon = 1e-5} : (!t) -> !t", "expected only 'eps'"},
      {R"(%y = "f8.rms_norm"(%x) {eps = 1e-5} : (!t) -> !t)", "write 1.0e-5"},
      {R"(%w = f8.param "w" : tensor<4x4xbfloat16>)", "write the type as bf16"},
      {R"(%w = f8.param "w" : tensor<4xe4m3>)", "write the type as f8E4M3FN"},
      {R"(%w = f8.param "w" : tensor<Nx4xf32>)", "tensor<?x96xbf16>"},
      {R"(%w = f8.param "w" : tensor<4, 4, f32>)", "tensor<?x96xbf16>"},
      {R"(%w = f8.param "w" : !torch.vtensor<[4],f32>)", "tensor<?x96xbf16>"},
      {R"(%w = f8.param 'w' : !t)", "its quotes are \""},
      {"%w = f8.param \u201Cw\u201D : !t", "plain ASCII"},
      {"# a comment", "a comment begins with //"},
      {R"(%w = f8.param "w" {frozen = true} : !t)", "write its name alone"},
      {"%y = f8.gelu %x {approximate = tanh} : !t", "in double quotes"},
      {linear(R"(recipe = "rowwise")"), "#f8.recipe<rowwise>, without quotes"},
      {linear("recipe = rowwise"), "#f8.recipe<rowwise>"},
      {linear("recipe = <rowwise>"), "#f8.recipe<rowwise>"},
      {linear(R"(recipe = #f8.recipe<"rowwise">)"), "none, without quotes"},
      {linear("recipe = #f8.recipe<rowwise, input = <dtype = fp8>>"), "f8E4M3FN or f8E5M2"},
      {linear("recipe = #f8.recipe<rowwise, input = e4m3>"), "input = <key = value, ...>"},
      {"%y = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t", "write 'f8.linear'"},
      {"%y = stablehlo.multiply %x, %x : !t", "write 'arith.mulf'"},
      {"%y = torch.aten.add.Tensor %x, %x : !t", "write 'arith.addf'"},
      {R"(%y = "tosa.sigmoid"(%x) : (!t) -> !t)", "no op 'tosa.sigmoid'; write 'f8.sigmoid'"},
      {R"(%y = "f8.rmsnorm"(%x) : (!t) -> !t)", "write 'f8.rms_norm'"},
      {"%y = f8.add %x, %x : !t", "write 'arith.addf'"},
      {"%y = relu %x : !t", "write 'f8.relu'"},
      {"%y = tosa.conv2d %x : !t", "no op 'tosa.conv2d'; a model has f8.broadcast, "}};
  for (const auto &[line, advice] : cases)
    EXPECT_THAT(compiling(modelWith(line)), testing::AllOf(failsWith(":4:"), failsWith(advice)))
        << line;
  EXPECT_THAT(compiling(linearText(3, 2), "\"rowwise\""), failsWith("without quotes"));
  EXPECT_THAT(compiling(linearText(3, 2), "#f8.recipe<rowwise>"),
              failsWith("only the text inside"));
}

TEST(Text, NoAttributeThatIsMeantForF8cIsIgnored) {
  for (const std::string attribute : {"f8.recipie = #f8.recipe<none>", "fp8.recipe = \"none\"",
                                      "F8.checkpoint", "f8.frozen", "my.own = #f8.recipe<none>"}) {
    EXPECT_THAT(compiling(modelWith("", attribute)), failsWith("no meaning here")) << attribute;
    EXPECT_THAT(compiling(modelWith("", "", attribute)), failsWith("no meaning here")) << attribute;
  }
  EXPECT_THAT(compiling(modelWith("", "", "recipe = \"none\"")), failsWith("no meaning here"));
  EXPECT_THAT(compiling(modelWith("", "f8.recipe = \"none\"")), failsWith("#f8.recipe<rowwise>"));
  EXPECT_THAT(compiling(modelWith("%y = arith.negf %x {frozen} : !t")), failsWith("'frozen'"));
  EXPECT_THAT(compiling(modelWith(R"(%y = "f8.linear"(%x, %x)
      <{transposed, recpie = #f8.recipe<none>}> : (!t, !t) -> !t)")),
              failsWith(":5:21: error: this op has no property 'recpie'"));
  EXPECT_NO_THROW(compiling(modelWith("", "torch.debug_module_name = \"M\"", "my.note"))());
}

TEST(Text, WarningsReachTheCallerOnce) {
  std::vector<std::string> warnings;
  compileForDevice(quantizeText(4, DType::F32, DType::F8E5M2, "scale = 2"),
                   {.recipe = "rowwise, input = <recast = true>",
                    .report = true,
                    .onWarning = [&](const std::string &text) { warnings.push_back(text); }});
  using testing::ContainsRegex;
  EXPECT_THAT(warnings, testing::ElementsAre(ContainsRegex("^model.mlir:[0-9:]+ warning: 'scale'"),
                                             ContainsRegex("^recipe: warning: 'recast'")));
  EXPECT_THAT(checkRecipe("rowwise, input = <recast = true>"),
              testing::ElementsAre(ContainsRegex("^'recast' has no effect on input")));
  EXPECT_THAT(checkRecipe("delayed, input = <recast = true>"), testing::IsEmpty());
}

} // namespace
} // namespace f8c::test
