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

} // namespace
} // namespace f8c::test
