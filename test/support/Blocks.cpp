#include "test/support/Blocks.h"

#include <fmt/format.h>

#include <array>
#include <regex>

namespace f8c::test {
namespace {

// In a block, `$` stands for its number. It goes from %x$ to %y$.

constexpr auto swiglu = R"(
  %gain$ = f8.param "gain$" : !vd
  %gate_w$ = f8.param "gate$" : !up
  %up_w$ = f8.param "up$" : !up
  %down_w$ = f8.param "down$" : !down
  %n$ = f8.rms_norm %x$, %gain$ {eps = 1.0e-5} : (!d, !vd) -> !d
  %gate$ = f8.linear %n$, %gate_w$ : (!d, !up) -> !h
  %up$ = f8.linear %n$, %up_w$ : (!d, !up) -> !h
  %act$ = f8.silu %gate$ : !h
  %h$ = arith.mulf %act$, %up$ : !h
  %out$ = f8.linear %h$, %down_w$ : (!h, !down) -> !d)";

constexpr auto residual = R"(
  %y$ = arith.addf %x$, %out$ : !d)";

constexpr auto residualAndNorm = R"(
  %last_gain$ = f8.param "last_gain$" : !vd
  %sum$ = arith.addf %x$, %out$ : !d
  %y$ = f8.rms_norm %sum$, %last_gain$ {eps = 1.0e-5} : (!d, !vd) -> !d)";

constexpr auto gelu = R"(
  %gain$ = f8.param "gain$" : !vd
  %shift$ = f8.param "shift$" : !vd
  %up_w$ = f8.param "up$" : !up
  %up_b$ = f8.param "up_bias$" : !vh
  %down_w$ = f8.param "down$" : !down
  %down_b$ = f8.param "down_bias$" : !vd
  %n$ = f8.layer_norm %x$, %gain$, %shift$ {eps = 1.0e-5} : (!d, !vd, !vd) -> !d
  %up$ = f8.linear %n$, %up_w$, %up_b$ : (!d, !up, !vh) -> !h
  %h$ = f8.gelu %up$ {approximate = "tanh"} : !h
  %out$ = f8.linear %h$, %down_w$, %down_b$ : (!h, !down, !vd) -> !d)";

constexpr auto packedGeglu = R"(
  %both_w$ = f8.param "both$" : !both
  %down_w$ = f8.param "down$" : !down
  %gain$ = f8.param "gain$" : !vd
  %both$ = f8.linear %x$, %both_w$ : (!d, !both) -> !hh
  %gate$, %up$ = f8.split %both$ : (!hh) -> (!h, !h)
  %act$ = f8.gelu %gate$ : !h
  %h$ = arith.mulf %act$, %up$ : !h
  %out$ = f8.linear %h$, %down_w$ : (!h, !down) -> !d
  %half$ = arith.constant 0.5 : f32
  %halves$ = f8.broadcast %half$, %out$ : (f32, !d) -> !d
  %gains$ = f8.broadcast %gain$, %out$ : (!vd, !d) -> !d
  %routes$ = f8.broadcast %route, %out$ : (!route, !d) -> !d
  %halved$ = arith.mulf %out$, %halves$ : !d
  %scaled$ = arith.mulf %halved$, %gains$ : !d
  %y$ = arith.mulf %scaled$, %routes$ : !d)";

constexpr auto squaredRelu = R"(
  %up_w$ = f8.param "up$" : !up
  %down_w$ = f8.param "down$" : !down
  %up$ = f8.linear %x$, %up_w$ : (!d, !up) -> !h
  %act$ = f8.relu %up$ : !h
  %h$ = arith.mulf %act$, %act$ : !h
  %y$ = f8.linear %h$, %down_w$ : (!h, !down) -> !d)";

} // namespace

std::string blockText(Block block, std::int64_t d, std::int64_t h, int depth) {
  const std::array<std::string, 5> bodies = {std::string(swiglu) + residual,
                                             std::string(gelu) + residual, packedGeglu, squaredRelu,
                                             std::string(swiglu) + residualAndNorm};
  std::string body;
  for (int i = 1; i <= depth; ++i) {
    const std::string chained =
        std::regex_replace(bodies.at(static_cast<std::size_t>(block)), std::regex(R"(%x\$)"),
                           fmt::format("%y{}", i - 1));
    body += std::regex_replace(chained, std::regex(R"(\$)"), std::to_string(i));
  }
  return fmt::format(R"(
!d = tensor<?x{0}xbf16>
!h = tensor<?x{1}xbf16>
!hh = tensor<?x{2}xbf16>
!route = tensor<?x1xbf16>
!vd = tensor<{0}xbf16>
!vh = tensor<{1}xbf16>
!up = tensor<{1}x{0}xbf16>
!both = tensor<{2}x{0}xbf16>
!down = tensor<{0}x{1}xbf16>
func.func @block(%y0: !d {{f8.name = "x"}}{3}) -> (!d {{f8.name = "y"}}) {{{4}
  return %y{5} : !d
}})",
                     d, h, 2 * h, block == Block::PackedGeglu ? ", %route: !route" : "", body,
                     depth);
}

} // namespace f8c::test
