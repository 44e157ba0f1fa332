#include "runtime/hal/cuda/GemmCheck.h"

#include "lib/cuda/Nvrtc.h"
#include "lib/numerics/NumberFormat.h"
#include "lib/support/Cache.h"
#include "lib/support/Shape.h"
#include "runtime/hal/StepRunner.h"
#include "runtime/hal/cuda/Capture.h"
#include "runtime/hal/cuda/ExactGemm.h"

#include <bit>

namespace f8c::runtime::cuda {
namespace {

/// The size of cuBLASLt's workspace in a trial, and of the arena that holds both that workspace and
/// the largest trial's tensors.
constexpr std::size_t trialLibraryBytes = 1 << 20, arenaBytes = 4 << 20;

/// Returns a small GEMM that stands in for `shape` in a trial. With `mirror`, a size that is a
/// multiple of 128 in `shape` is one in the trial too. Every other size exceeds 128, ends in a
/// partial block, and is as unaligned as `method` allows.
GemmShape trialFor(const GemmShape &shape, GemmMethod method, bool mirror) {
  auto pick = [&](std::int64_t size, std::int64_t whole, std::int64_t ragged) {
    return mirror && size % 128 == 0 ? whole : ragged;
  };
  GemmShape trial = shape;
  trial.accumulate = false;
  trial.algorithm = {};
  trial.m = pick(shape.m, 256, 151);
  trial.n = pick(shape.n, 384, 269);
  trial.k = pick(shape.k, ExactGemm::maxDepth, 299);
  // A direct call may need aligned sizes: n and m with float8 operands, and n and k with others.
  for (std::int64_t *size : {&trial.n, isFloat8(shape.lhs) ? &trial.m : &trial.k})
    if (!GemmRoute::of(trial, method, trialLibraryBytes))
      *size = roundUp(*size, gpuPadding);
  return trial;
}

std::string spell(const ScaleLayout &grid) {
  return fmt::format("{} {} {} {} {}", grid.rows, grid.depth, grid.padding, grid.byDepth,
                     grid.tiled);
}

std::string cacheKeyOf(const GemmShape &trial, GemmMethod method) {
  return fmt::format("{} {}; {} {} {} {}; {} {} {}; {} {} {} {}; {}; {}", nameOf(method.mode),
                     method.isDirect, trial.m, trial.n, trial.k, trial.padding, nameOf(trial.lhs),
                     nameOf(trial.rhs), nameOf(trial.result), trial.transposedLhs,
                     trial.transposedRhs, trial.bias, trial.fastAccum, spell(trial.lhsScales),
                     spell(trial.rhsScales));
}

} // namespace

GemmCheck::GemmCheck(Backend &backend, const MatmulContext &context, const std::string &kernels)
    : backend(backend), context(context),
      platform(fmt::format(
          "GEMM verdict; {} {} {}; {} {}; {} {}; {}; {} {}", context.gpu.name,
          context.gpu.capability, context.gpu.multiprocessors, context.gpu.driver.version,
          context.gpu.driver.identity(), context.lt.version, context.lt.library.identity(),
          context.defects.advice().value_or(""), f8c::cuda::nvrtcVersion(), kernels)),
      arena(context.gpu.allocate(arenaBytes)) {}

Verdict GemmCheck::verdictOn(const GemmShape &shape, GemmMethod method) {
  const Verdict ragged = verdictOnTrial(trialFor(shape, method, /*mirror=*/false), method);
  return ragged.isRight() ? ragged
                          : verdictOnTrial(trialFor(shape, method, /*mirror=*/true), method);
}

Verdict GemmCheck::verdictOnTrial(const GemmShape &trial, GemmMethod method) {
  const auto [entry, isNew] = verdicts.try_emplace({trial, method});
  const std::optional<GemmRoute> route = GemmRoute::of(trial, method, trialLibraryBytes);
  if (!isNew || !route)
    return entry->second;
  try {
    // A cache entry is a digit for the verdict's kind, followed by the reason.
    const std::string stored = compileOnce({platform, cacheKeyOf(trial, method)}, [&] {
      const Verdict verdict = run(trial, *route);
      return std::to_string(static_cast<int>(verdict.kind)) + verdict.reason;
    });
    entry->second = {.kind = static_cast<Verdict::Kind>(stored.at(0) - '0'),
                     .reason = stored.substr(1)};
  } catch (const OutOfMemoryError &) {
    verdicts.erase(entry);
    throw;
  } catch (const Error &error) {
    // The method counts as refused in this process, but the verdict is not cached on disk.
    entry->second.reason = error.what();
    if (context.gpu.isLost())
      throw;
  }
  return entry->second;
}

Verdict GemmCheck::run(const GemmShape &trial, const GemmRoute &route) const {
  const Gpu &gpu = context.gpu;
  const ExactGemm exact(trial, route.call.k);
  ExactGemm::Bytes result(exact.prior.size());
  const Handle<CUstream> stream = createStream(gpu);
  // Queued copies refer to the host buffers above, so they must finish first, even on an exception.
  const Handle<CUstream> drain(stream.get(), gpu.driver.synchronizeStream);
  std::size_t used = aligned(route.workspaceBytes);
  auto upload = [&](const ExactGemm::Bytes &bytes) -> float * {
    if (bytes.empty())
      return nullptr;
    void *to = static_cast<std::byte *>(arena.get()) + used;
    used += aligned(bytes.size());
    if (used > arenaBytes)
      fail("a trial GEMM needs more than its {}", spellBytes(arenaBytes));
    gpu.call("copy to the GPU", gpu.driver.upload, std::bit_cast<CUdeviceptr>(to), bytes.data(),
             bytes.size(), stream.get());
    return static_cast<float *>(to);
  };
  const GemmOperands operands{.result = upload(exact.prior),
                              .lhs = upload(exact.lhs),
                              .rhs = upload(exact.rhs),
                              .lhsInverse = upload(exact.lhsInverse),
                              .rhsInverse = upload(exact.rhsInverse),
                              .bias = upload(exact.bias),
                              .workspace = arena.get()};
  try {
    // The accumulating call comes first, while the result still holds its prior values.
    for (GemmShape shape = trial; const bool accumulate : {true, false}) {
      shape.accumulate = accumulate;
      StepRunner(backend, stream.get()).untraced().follow(route, shape, operands);
      backend.download(result.data(), operands.result, result.size(), stream.get());
      if (const std::optional<std::string> difference = exact.compare(result, accumulate))
        return {.kind = Verdict::Kind::Wrong,
                .reason = fmt::format("in a GEMM of {} x {} x {}, {}", trial.m, trial.n, trial.k,
                                      *difference)};
    }
  } catch (const GemmRefusal &refusal) {
    return {.kind = Verdict::Kind::Refused, .reason = refusal.what()};
  }
  return {.kind = Verdict::Kind::Right};
}

} // namespace f8c::runtime::cuda
