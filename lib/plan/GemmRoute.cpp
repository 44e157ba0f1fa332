#include "lib/plan/GemmRoute.h"

#include "lib/numerics/NumberFormat.h"
#include "lib/support/Shape.h"

#include <cstdlib>
#include <map>
#include <utility>

namespace f8c {
namespace {

/// Returns the call that the library gets: the GEMM at the sizes that its mode takes.
GemmShape callFor(const GemmShape &shape, GemmMethod method, std::size_t libraryBytes) {
  const ScaleMode mode = method.mode;
  GemmShape call = shape;
  call.mode = mode;
  call.libraryBytes = libraryBytes;
  if (mode != ScaleMode::None)
    call.k = roundUp(shape.k, std::max(shape.padding,
                                       shape.lhsScales.hasBlocks() ? gpuBlockPadding : gpuPadding));
  if (mode == ScaleMode::WidenOperands) {
    call.lhs = call.rhs = DType::BF16;
  } else if (mode != ScaleMode::None) {
    call.n = roundUp(shape.n, gpuPadding);
    // This mode takes the number of rows as the stride of their scales, which are padded.
    call.m = mode == ScaleMode::Blocks128 ? roundUp(shape.m, gpuPadding) : shape.m;
  }
  call.fastAccum &= isFloat8(call.lhs) && mode != ScaleMode::Blocks128 && mode != ScaleMode::Mx;
  if (!method.isDirect) {
    call.result = DType::F32;
    call.bias = call.accumulate = false;
  }
  return call;
}

/// Whether cuBLASLt may round the product before it adds the bias. On an H200, a small GEMM whose
/// rows were not aligned to 16 bytes was off by one ULP, although those with a long k were exact.
bool roundsTwice(const GemmShape &call) {
  return call.bias && sizeOf(call.lhs) == 2 && (call.k % 8 != 0 || call.n % 8 != 0);
}

/// Whether a bias may lack the alignment of 16 bytes that cuBLASLt was promised.
bool hasUnalignedBias(const GemmShape &call) {
  return call.bias && call.isGroup && byteSize(call.result, {call.n}) % 16 != 0;
}

/// Starts from a plan with the GEMM as its only step. Each rewrite adds a pass, and points the GEMM
/// at what that pass writes or reads.
class RouteBuilder {
public:
  RouteBuilder(const GemmShape &shape, GemmRoute &route) : shape(shape), route(route) {
    plan.addExternal("result", shape.result, shape.m, shape.n);
    plan.buffers[plan.addExternal("lhs", shape.lhs, shape.m, shape.k)].padding = shape.padding;
    plan.buffers[plan.addExternal("rhs", shape.rhs, shape.n, shape.k)].padding = shape.padding;
    plan.addExternal("lhs scales", DType::F32, 1, scaleWords(shape.lhsScales, shape.m));
    plan.addExternal("rhs scales", DType::F32, 1, scaleWords(shape.rhsScales, shape.n));
    plan.addExternal("bias", shape.result, 1, shape.n);
    plan.addExternal("workspace", DType::F32, 1, 0);
    if (isFloat8(shape.lhs)) {
      gemm.lhs.inverseScales = GemmRoute::LhsScales;
      gemm.rhs.inverseScales = GemmRoute::RhsScales;
    }
    if (shape.bias)
      gemm.bias = GemmRoute::Bias;
  }

  void run() {
    if (call.mode == ScaleMode::WidenOperands) {
      widen(gemm.lhs, call.m);
      widen(gemm.rhs, call.n);
    } else if (call.mode == ScaleMode::Mx && !shape.lhsScales.tiled) {
      addPass("tile_scales",
              builtin::TileScales{tile(gemm.lhs, shape.m), tile(gemm.rhs, shape.n), call.k},
              "cuBLASLt takes row scales only as MX blocks on this GPU");
    } else if (call.mode == ScaleMode::OuterVector &&
               gemm.lhs.layout.rows != gemm.rhs.layout.rows) {
      gemm.lhs.layout.rows == 0 ? repeat(gemm.lhs, call.m) : repeat(gemm.rhs, call.n);
    }
    const std::optional<builtin::FinishGemm> finish =
        route.method.isDirect ? std::nullopt : std::optional(splitOffFinish());
    plan.steps.push_back({Phase::Forward, "gemm", gemm});
    if (finish)
      addPass("finish_gemm", *finish,
              "cuBLASLt cannot write a result of this size, type or scales");
    plan.buffers[GemmRoute::Workspace].columns = {
        static_cast<std::int64_t>(route.workspaceBytes / 4)};
  }

private:
  /// Row and tensor scales are a plain vector, whatever padding their layout names.
  std::int64_t scaleWords(const ScaleLayout &layout, std::int64_t rows) const {
    return layout.hasBlocks() ? layout.bytesFor(rows, shape.k) / 4 : (layout.rows == 0 ? 1 : rows);
  }

  BufferId place(DType type, std::int64_t rows, std::int64_t columns) {
    const std::size_t offset = route.workspaceBytes;
    route.workspaceBytes += aligned(byteSize(type, {rows, columns}));
    return plan.addSlice(GemmRoute::Workspace, offset, type, rows, columns);
  }

  void addPass(std::string name, Builtin work, std::string why) {
    plan.steps.push_back(
        {Phase::Forward, std::move(name), std::move(work), {.ends = {std::move(why)}}});
  }

  void widen(Gemm::Operand &operand, std::int64_t rows) {
    const BufferId wide = place(DType::BF16, rows, call.k);
    addPass("widen_blocks",
            builtin::Widen{{wide, std::exchange(operand.matrix, wide)},
                           operand.layout.hasBlocks() ? std::exchange(operand.inverseScales, {})
                                                      : std::nullopt,
                           operand.layout},
            "cuBLASLt cannot apply these scales");
  }

  /// Returns the operands of a pass that writes `scales` from the operand's own.
  static Unary replaceScales(Gemm::Operand &operand, BufferId scales) {
    return {scales, std::exchange(operand.inverseScales, scales).value_or(scales)};
  }

  builtin::TileScales::Side tile(Gemm::Operand &operand, std::int64_t rows) {
    const BufferId tiled = place(DType::F32, 1, MxTiles::bytesFor(rows, call.k) / 4);
    return {replaceScales(operand, tiled), rows, operand.layout};
  }

  void repeat(Gemm::Operand &operand, std::int64_t rows) {
    addPass("repeat_scale",
            builtin::Copy{replaceScales(operand, place(DType::F32, 1, rows)), {rows}, {1}, {0}},
            "cuBLASLt takes row scales on both sides or neither");
  }

  /// Leaves the GEMM a bare f32 product, and returns the pass that does the rest.
  builtin::FinishGemm splitOffFinish() {
    auto takeScales = [&](Gemm::Operand &operand) {
      return isNative(call.mode) ? std::nullopt : std::exchange(operand.inverseScales, {});
    };
    gemm.result = place(DType::F32, call.m, call.n);
    return {{GemmRoute::Result, gemm.result}, takeScales(gemm.lhs), takeScales(gemm.rhs),
            std::exchange(gemm.bias, {}),     shape.lhsScales,      shape.rhsScales};
  }

  const GemmShape &shape;
  GemmRoute &route;
  Plan &plan = route.plan;
  const GemmShape &call = route.call;
  Gemm gemm{.result = GemmRoute::Result,
            .lhs = {.matrix = GemmRoute::Lhs, .layout = shape.lhsScales},
            .rhs = {.matrix = GemmRoute::Rhs, .layout = shape.rhsScales}};
};

} // namespace

std::optional<GemmRoute> GemmRoute::of(const GemmShape &shape, GemmMethod method,
                                       std::size_t libraryBytes) {
  GemmRoute route{.method = method,
                  .call = callFor(shape, method, libraryBytes),
                  .plan = {},
                  .workspaceBytes = libraryBytes};
  if (method.isDirect && (route.call.m != shape.m || route.call.n != shape.n ||
                          roundsTwice(route.call) || hasUnalignedBias(route.call)))
    return std::nullopt;
  RouteBuilder(shape, route).run();
  return route;
}

GemmRoute GemmRoute::best(const GemmShape &shape, const TargetInfo &target,
                          std::size_t cublasLtVersion) {
  for (const GemmMethod method : methodsFor(shape, target, cublasLtVersion))
    if (std::optional<GemmRoute> route = of(shape, method, libraryBytesFor(target)))
      return std::move(*route);
  std::abort(); // The last method takes any size.
}

GemmRules GemmRules::ofGpu(const TargetInfo &target) {
  using Routes = std::map<GemmShape, std::shared_ptr<const GemmRoute>>;
  const auto find = [target, known = std::make_shared<Routes>()](const GemmShape &shape) {
    std::shared_ptr<const GemmRoute> &route = (*known)[shape];
    if (!route)
      route = std::make_shared<const GemmRoute>(GemmRoute::best(shape, target));
    return route;
  };
  return {.workspaceOf = [find](const GemmShape &shape) { return find(shape)->workspaceBytes; },
          .routeOf = find};
}

std::size_t groupWorkspaceOf(const Plan &plan, const Gemm &gemm, const Dims &dims,
                             const std::function<std::size_t(const GemmShape &)> &workspaceOf) {
  const std::int64_t rows = plan.groupedRowsOf(gemm, dims);
  const bool isGradient = plan.buffers[gemm.result].role == Role::Gradient;
  std::size_t bytes = 0;
  // One of the two largest groups has to be padded, which may take a route with more passes.
  for (std::int64_t first = 0; first < std::min<std::int64_t>(rows, 2); ++first)
    for (const bool accumulate : {false, isGradient})
      bytes = std::max(bytes, workspaceOf(plan.shapeOf(
                                  gemm, dims, {.first = first, .rows = rows - first}, accumulate)));
  return bytes;
}

std::shared_ptr<const GemmRoute> routeOf(const Plan &plan, const Step &step, const Dims &dims,
                                         const GemmRules &rules) {
  const auto *gemm = step.as<Gemm>();
  if (!gemm || !rules.routeOf)
    return nullptr;
  const GemmShape shape = plan.shapeOf(*gemm, dims);
  return shape.isEmpty() ? nullptr : rules.routeOf(shape);
}

} // namespace f8c
