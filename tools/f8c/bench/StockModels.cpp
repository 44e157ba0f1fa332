#include "tools/f8c/bench/StockModels.h"

#include <fmt/format.h>

namespace f8c::cli {
namespace {

ModelText linear(std::string_view name, int k, int n, bool hasNorm) {
  return {fmt::format(R"(
    !x = tensor<?x{1}xbf16>
    !w = tensor<{2}x{1}xbf16>
    !y = tensor<?x{2}xbf16>
    func.func @{0}(%x: !x) -> !y {{
      %w = f8.param "weight" : !w
      {3}
      %y = f8.linear {4}, %w : (!x, !w) -> !y
      return %y : !y
    }})",
                      name, k, n,
                      hasNorm ? "%n = f8.layer_norm %x {eps = 1.0e-5} : (!x) -> !x" : "",
                      hasNorm ? "%n" : "%x")};
}

ModelText normFfnNorm(std::string_view name, int hidden) {
  return {fmt::format(R"(
    !x = tensor<?x4096xbf16>
    !h = tensor<?x{1}xbf16>
    !gain = tensor<4096xbf16>
    !up = tensor<{1}x4096xbf16>
    !down = tensor<4096x{1}xbf16>
    func.func @{0}(%x: !x) -> !x {{
      %first = f8.param "norm1.weight" : !gain
      %w1 = f8.param "w1.weight" : !up
      %w3 = f8.param "w3.weight" : !up
      %w2 = f8.param "w2.weight" : !down
      %last = f8.param "norm2.weight" : !gain
      %n = f8.rms_norm %x, %first {{eps = 1.0e-6}} : (!x, !gain) -> !x
      %gate = f8.linear %n, %w1 : (!x, !up) -> !h
      %up = f8.linear %n, %w3 : (!x, !up) -> !h
      %open = f8.silu %gate : !h
      %gated = arith.mulf %open, %up : !h
      %down = f8.linear %gated, %w2 : (!h, !down) -> !x
      %sum = arith.addf %down, %x : !x
      %y = f8.rms_norm %sum, %last {{eps = 1.0e-6}} : (!x, !gain) -> !x
      return %y : !x
    }})",
                      name, hidden)};
}

/// The experts of a layer of Qwen3-30B-A3B, which has 128 of them.
ModelText experts(std::string_view name, int count) {
  return {fmt::format(R"(
    !x = tensor<?x2048xbf16>
    !choices = tensor<?x8xi64>
    !order = tensor<?x8xi32>
    !ends = tensor<{1}xi32>
    !weights = tensor<?x8x1xbf16>
    !rows = tensor<?x8x2048xbf16>
    !both = tensor<?x8x1536xbf16>
    !h = tensor<?x8x768xbf16>
    !up = tensor<{1}x1536x2048xbf16>
    !down = tensor<{1}x2048x768xbf16>
    func.func @{0}(%x: !x, %choices: !choices, %weights: !weights) -> !x {{
      %w1 = f8.param "gate_up_proj" : !up
      %w2 = f8.param "down_proj" : !down
      %ends, %order = f8.route %choices : (!choices) -> (!ends, !order)
      %rows = f8.dispatch %x, %order : (!x, !order) -> !rows
      %both = f8.grouped_linear %rows, %w1, %ends : (!rows, !up, !ends) -> !both
      %gate, %up = f8.split %both : (!both) -> (!h, !h)
      %open = f8.silu %gate : !h
      %gated = arith.mulf %open, %up : !h
      %sorted = f8.dispatch %weights, %order : (!weights, !order) -> !weights
      %spread = f8.broadcast %sorted, %gated : (!weights, !h) -> !h
      %weighted = arith.mulf %gated, %spread : !h
      %down = f8.grouped_linear %weighted, %w2, %ends : (!h, !down, !ends) -> !rows
      %y = f8.combine %down, %order : (!rows, !order) -> !x
      return %y : !x
    }})",
                      name, count)};
}

} // namespace

const std::map<std::string, StockModel> &stockModels() {
  static const std::map<std::string, StockModel> models = {
      {"experts", {experts("experts", 128), 8192}},
      {"experts_small", {experts("experts_small", 16), 2048}},
      {"linear", {linear("linear", 4096, 4096, /*hasNorm=*/false), 4096}},
      {"ln_linear", {linear("ln_linear", 8192, 7168, /*hasNorm=*/true), 16384}},
      {"norm_ffn_norm", {normFfnNorm("norm_ffn_norm", 14336), 8192}},
      {"norm_ffn_norm_small", {normFfnNorm("norm_ffn_norm_small", 3072), 2048}}};
  return models;
}

} // namespace f8c::cli
