/// Times the very kernels that a linear layer runs to cast its input.

#include "compiler/Compile.h"
#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Histories.h"
#include "runtime/SharedState.h"
#include "tools/f8c/Commands.h"
#include "tools/f8c/TensorSource.h"
#include "tools/f8c/Timer.h"

namespace f8c::cli {
namespace {

using format::Role;

/// What each row is called, and its recipe.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> recipes = {
    {{"tensorwise", "tensorwise"},
     {"delayed", "delayed"},
     {"one_pass", "tensorwise, input = <power_of_two = true>"},
     {"rowwise", "rowwise"},
     {"blockwise", "blockwise"},
     {"128x128",
      "blockwise, input = <granularity = block128x128>, weight = <granularity = block1x128>"},
     {"mxfp8", "mxfp8"}}};

/// The executor runs only what the buffers that a call wants need, so asking it for the casts of a
/// layer's input runs no GEMM.
class InputCast {
public:
  InputCast(const Device &device, const std::string &recipe, const TensorView &input, int layouts)
      : shared(device), module(compileLinear(device, recipe, input.shape[1])),
        executor(device, module, module.artifact()), call(executor.plan()),
        histories(shared.scaling, executor.plan(), "cast") {
    const format::PlanT &plan = executor.plan();
    call.extents.dims = {input.shape[0]};
    call.supply(buffersWithRole(plan, Role::Argument).front(), input.data);
    histories.supply(call, /*records=*/true);
    // The input is the left operand of the first GEMM, and transposed the right one of the last.
    std::vector<const format::StepT *> gemms;
    for (const auto &step : plan.steps)
      if (step->work.AsGemm())
        gemms.push_back(step.get());
    want(*gemms.front(), 0);
    if (layouts == 2)
      want(*gemms.back(), 1);

    schedule =
        executor.scheduler.scheduleFor(executor.scheduler.keepOf(Checkpoint::None), call.extents);
    executor.select(call, *schedule);
    for (const auto region :
         {runtime::Region::Scratch, runtime::Region::Tape, runtime::Region::Shared})
      regions[region] = static_cast<std::byte *>(
          memory.emplace_back(device.backend().allocate(schedule->bytes[region])).get());

    // A cast with a guess is steady from its second step.
    run();
    shared.scaling.endStep(nullptr);
  }

  void run() { executor.run(call, *schedule, regions, nullptr); }

private:
  static Module compileLinear(const Device &device, const std::string &recipe,
                              std::int64_t columns) {
    const std::string text = fmt::format(R"(
      func.func @cast(%x: tensor<?x{0}xbf16> {{f8.frozen}}) -> tensor<?x16xbf16> {{
        %w = f8.param "w" : tensor<16x{0}xbf16>
        %y = f8.linear %x, %w : (tensor<?x{0}xbf16>, tensor<16x{0}xbf16>) -> tensor<?x16xbf16>
        return %y : tensor<?x16xbf16>
      }})",
                                         columns);
    return compileText({text}, {device.target()}, {.recipe = recipe});
  }

  /// Asks for a GEMM's operand and its inverse scale.
  void want(const format::StepT &gemm, std::size_t side) {
    call.needed[gemm.reads[side]] = call.needed[gemm.reads[side + 2]] = true;
  }

  runtime::SharedState shared;
  Module module;
  runtime::Executor executor;
  runtime::Call call;
  runtime::Histories histories;
  std::shared_ptr<const runtime::Schedule> schedule;
  std::vector<runtime::Memory> memory;
  runtime::ByRegion<std::byte *> regions;
};

} // namespace

void BenchCastCommand::run(const Device &device) const {
  const Tensor input = randomTensor(device, "x", DType::BF16, {rows, columns});
  const Tensor duplicate(device, DType::BF16, input.view().shape);
  auto flat = [&](const Tensor &tensor) {
    return TensorView{tensor.view().data, DType::BF16, {rows * columns}, device.id(), {1}};
  };

  fmt::print("Casts of {} x {} bf16 on {}: the median and quartiles of {} samples\n", rows, columns,
             device.description(), samples);
  fmt::print("{:10}  {:>7}  {:>9}  {:>19}  {:>9}  {:>9}\n", "recipe", "layouts", "cast (ms)",
             "quartiles", "copy (ms)", "cast/copy");
  std::string table = "recipe,layouts,time_s,copy_time_s\n";
  for (const auto &[recipe, text] : recipes)
    for (const int layouts : {1, 2}) {
      InputCast cast(device, std::string(text), input, layouts);
      Timer casts(device, [&] { cast.run(); });
      Timer copies(device, [&] { device.backend().copy(flat(duplicate), flat(input), nullptr); });
      for (int i = 0; i < samples; ++i) {
        casts.sample();
        copies.sample();
      }
      const double time = casts.quantile(0.5), copyTime = copies.quantile(0.5);
      fmt::print("{:10}  {:7}  {:9.3f}  {:>19}  {:9.3f}  {:9.2f}\n", recipe, layouts, time * 1e3,
                 casts.quartiles(), copyTime * 1e3, time / copyTime);
      table += fmt::format("{},{},{:.6g},{:.6g}\n", recipe, layouts, time, copyTime);
    }
  if (!csv.empty())
    writeFile(csv, {table});
}

} // namespace f8c::cli
