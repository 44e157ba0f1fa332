/// Times the very kernels that a linear layer runs to cast its input.

#include "lib/support/Fail.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/exec/Executable.h"
#include "runtime/scaling/ScalingStore.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/bench/Results.h"
#include "tools/f8c/support/TensorSource.h"

namespace f8c::cli {
namespace {

/// The name and the recipe of each row.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> recipes = {
    {{"tensorwise", "tensorwise"},
     {"delayed", "delayed"},
     {"one_pass", "tensorwise, input = <power_of_two = true>"},
     {"rowwise", "rowwise"},
     {"blockwise", "blockwise"},
     {"128x128",
      "blockwise, input = <granularity = block128x128>, weight = <granularity = block1x128>"},
     {"mxfp8", "mxfp8"}}};

/// Returns a linear layer that casts its input in one layout or two. Only the weight's gradient
/// needs the second layout, so for one the weight is frozen.
ModelText linearOf(std::int64_t columns, int layouts) {
  return {fmt::format(R"(
    func.func @cast(%x: tensor<?x{0}xbf16> {{f8.frozen}}) -> tensor<?x16xbf16> {{
      %w = f8.param "w" {1} : tensor<16x{0}xbf16>
      %y = f8.linear %x, %w : (tensor<?x{0}xbf16>, tensor<16x{0}xbf16>) -> tensor<?x16xbf16>
      return %y : tensor<?x16xbf16>
    }})",
                      columns, layouts == 1 ? "{frozen}" : "")};
}

/// Runs the casts of a layer's input, and no GEMM. An executable runs only the steps that the
/// requested buffers depend on, so this requests just those casts.
class InputCast {
public:
  InputCast(const Device &device, const Module &module, const TensorView &input, int layouts)
      : allocator(std::make_shared<runtime::BudgetedAllocator>(
            device, runtime::BudgetedAllocator::noLimit, nullptr)),
        scaling(backendOf(device), *allocator), executable(device, module) {
    call.size.dims = {input.shape[0]};
    for (std::size_t index = 0; index < histories.size(); ++index)
      call.supplyHistory(index, *histories[index]);

    // The input is the left operand of the first GEMM. Its transpose is the right operand of the
    // last.
    std::vector<const Gemm *> gemms;
    for (const Step &step : executable.plan.steps)
      if (const auto *gemm = step.as<Gemm>())
        gemms.push_back(gemm);
    want(gemms.front()->lhs);
    if (layouts == 2)
      want(gemms.back()->rhs);

    // Save nothing for backward, so that the weight is not cast.
    runtime::Scheduler &scheduler = executable.scheduler;
    schedule = std::make_unique<runtime::Schedule>(
        *scheduler.scheduleFor(scheduler.saveSetOf(Checkpoint::None), call.size));
    schedule->lasting.assign(schedule->lasting.size(), false);
    call.bind(*schedule, {.arguments = {input}});
    for (const auto region : {runtime::Region::Scratch, runtime::Region::Tape})
      regions[region] = static_cast<std::byte *>(
          memory.emplace_back(allocator->allocate(schedule->bytes[region])).get());
    // A cast that guesses its scale reaches its steady state in the second training step.
    run();
    scaling.endStep(nullptr);
  }

  void run() { executable.run(call, regions, nullptr, nullptr); }

  /// Returns the bytes that the launches read and write.
  double bytes() const {
    double total = 0;
    for (WriteMask mask; const runtime::ScheduledStep &scheduled : call.pass().steps) {
      maskWrites(call.graph, call.pass(), scheduled, call.needed, mask);
      total += costOf(executable.plan, executable.plan.steps[scheduled.step], call.size.dims, mask)
                   .bytes;
    }
    return total;
  }

private:
  void want(const Gemm::Operand &operand) {
    call.want(operand.matrix);
    call.want(operand.inverseScales.value_or(operand.matrix));
  }

  const std::shared_ptr<runtime::BudgetedAllocator> allocator;
  runtime::ScalingStore scaling;
  runtime::Executable executable;
  const std::vector<runtime::ScalingStore::Entry> histories =
      scaling.addAll(executable.plan, "cast");
  runtime::Invocation call = executable.makeInvocation();
  std::unique_ptr<runtime::Schedule> schedule;
  std::vector<runtime::DeviceMemory> memory;
  runtime::ByRegion<std::byte *> regions;
};

Module compileCast(const Device &device, const std::string &recipe, const TensorView &input,
                   int layouts, bool autotune) {
  const ModelText model = linearOf(input.shape[1], layouts);
  if (!autotune)
    return compile(model, {device.target()}, {.recipe = recipe});
  return tuneTiles(device, model, {.recipe = recipe}, fmt::format("{} {}", input.shape[0], layouts),
                   [&](const Module &module) {
                     return [cast = std::make_shared<InputCast>(device, module, input, layouts)] {
                       cast->run();
                     };
                   });
}

} // namespace

void BenchCastCommand::run(const Device &device) const {
  constexpr std::string_view layout = "{:10}  {:>7}  {:>26}  {:>7}  {:>11}  {}";
  Results results(
      bench, {fmt::format("Casts of {} x {} bf16 on {}", rows, columns, backendOf(device).name()),
              fmt::format(layout, "recipe", "layouts", "time (ms)", "GB/s", "copy (GB/s)",
                          "share of copy"),
              "recipe,layouts,time_s,copy_time_s,gb_per_s,share_of_copy",
              "bandwidth, as a share of a copy's"});
  // The input, its copy, two layouts with their scales, and the layer's weight and result.
  const double elements = static_cast<double>(rows) * static_cast<double>(columns);
  if (!hasRoom(device, (6.5 * elements) + (256 * static_cast<double>(rows + columns)), "each cast"))
    return results.finish();
  const Tensor input = randomTensor(device, "x", DType::BF16, {rows, columns});
  const Tensor duplicate(device, DType::BF16, input.view().shape);
  auto flat = [&](const Tensor &tensor) {
    return TensorView{tensor.view().data, DType::BF16, {rows * columns}, device.id(), {1}};
  };

  for (std::size_t row = 0; row < 2 * recipes.size(); ++row) {
    const auto &[recipe, text] = recipes[row / 2];
    const int layouts = row % 2 == 0 ? 1 : 2;
    const std::string label = fmt::format("{}, {}", recipe, layouts == 1 ? "one layout" : "both");
    const Module module = compileCast(device, std::string(text), input, layouts, bench.autotune);
    std::optional<Progress> progress(std::in_place, row, 2 * recipes.size(), label);
    InputCast cast(device, module, input, layouts);
    Timer casts(device, [&] { cast.run(); });
    Timer copies(device, [&] { backendOf(device).copy(flat(duplicate), flat(input), nullptr); });
    alternate(std::vector{&casts, &copies}, bench.samples);
    progress.reset();

    const double time = casts.seconds().median, copyTime = copies.seconds().median;
    const double bytes = cast.bytes(), copyBytes = 4 * elements;
    const Spread share = copies.over(casts).times(bytes / copyBytes);
    results.add(fmt::format(layout, recipe, layouts, casts.seconds().times(1e3).toString(3),
                            fmt::format("{:.1f}", bytes / time * 1e-9),
                            fmt::format("{:.1f}", copyBytes / copyTime * 1e-9), share.toString(2)),
                fmt::format("{},{},{:.6g},{:.6g},{:.6g},{:.6g}", recipe, layouts, time, copyTime,
                            bytes / time * 1e-9, share.median),
                {label, share});
  }
  results.finish();
}

} // namespace f8c::cli
