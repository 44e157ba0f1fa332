/// Making a weight's casts, and running from them, as two entry points of one module.

#include "lib/plan/WeightCasts.h"
#include "lib/support/Shape.h"
#include "runtime/exec/Executable.h"
#include "test/support/Model.h"

namespace f8c::test {
namespace {

using namespace runtime;

/// Runs the forward pass of one half of a split plan, with its weight casts in `casts`, by name.
void runHalf(const Device &device, const Module &module, Plan SplitPlan::*half,
             const CallTensors &tensors, std::int64_t tokens,
             std::map<std::string, Tensor> &casts) {
  SplitPlan split;
  auto rewrite = [&](const Plan &whole) -> const Plan & {
    split = splitWeightCasts(whole, findCastBuffers(whole).front());
    return split.*half;
  };
  Executable executable(device, module, {.rewrite = rewrite});
  Invocation call = executable.makeInvocation(PassKind::Inference);
  call.size.dims = {tokens};
  for (BufferId id = 0; id < executable.plan.buffers.size(); ++id)
    if (const Buffer &buffer = executable.plan.buffers[id]; buffer.role == Role::WeightCast) {
      const Shape bytes = {static_cast<std::int64_t>(buffer.bytesAt({}))};
      const Tensor &cast =
          casts.try_emplace(buffer.name, device, DType::F8E4M3FN, bytes).first->second;
      call.supply(id, cast.view().data);
      if (half == &SplitPlan::casts)
        call.want(id);
    }
  const auto schedule = executable.scheduler.scheduleFor(nullptr, call.size);
  call.bind(*schedule, tensors);
  const std::shared_ptr<void> scratch = device.allocate(schedule->bytes.scratch);
  executable.run(call, {.scratch = static_cast<std::byte *>(scratch.get())}, nullptr, nullptr);
}

TEST(WeightCasts, AreNamedOutputsOfOnePlanAndInputsOfTheOther) {
  for (const char *recipe : {"tensorwise", "blockwise"}) {
    Model whole(linearText(136, 40, recipe));
    const Arrays inputs = linearInputs(9, 136, 40);
    const Device device = watchedDevice();
    const Tensor x = toDevice(device, DType::BF16, inputs.at("x")),
                 w = toDevice(device, DType::BF16, inputs.at("w")),
                 b = toDevice(device, DType::BF16, inputs.at("b")), y(device, DType::BF16, {9, 40});
    std::map<std::string, Tensor> casts;
    runHalf(device, whole.module, &SplitPlan::casts, {.parameters = {w, b}}, 9, casts);
    EXPECT_THAT(casts, testing::AllOf(testing::SizeIs(testing::Ge(3)),
                                      testing::Each(testing::Key(testing::StartsWith("w.cast")))));

    // The rest of the plan must not read the weight itself.
    w.write(Values(inputs.at("w").values.size(), NAN));
    runHalf(device, whole.module, &SplitPlan::rest,
            {.arguments = {x}, .parameters = {w, b}, .results = {y}}, 9, casts);
    EXPECT_TRUE(sameBits(y.read(), whole.infer(inputs).at("y").values)) << recipe;
  }
}

} // namespace
} // namespace f8c::test
