#include "compiler/codegen/cpu/CpuTarget.h"

#include "compiler/codegen/cpu/MachineCode.h"
#include "lib/support/Cache.h"
#include "lib/target/TargetInfo.h"

#include "llvm/Config/llvm-config.h"

using namespace mlir;

namespace f8c::compiler::cpu {

constexpr std::string_view loweringDigest =
#include "compiler/codegen/cpu/Digest.inc"
    ;

Tile CpuTarget::tileOf(kernel::FuncOp kernel) const { return cpu::tileOf(kernel); }

void CpuTarget::generate(ModuleOp module, CompiledPlan &target) const {
  target.code = compileOnce(
      {toText(module), level, std::to_string(lanes), loweringDigest, LLVM_VERSION_STRING},
      [&] { return toSharedObject(*lowerToVector(module, lanes), level); });
}

std::optional<std::string> CpuTarget::print(ModuleOp module, StringRef form) const {
  OwningOpRef<ModuleOp> vector = lowerToVector(module, lanes);
  if (form == "vector")
    return toText(*vector);
  if (form == "llvm")
    return toLlvmIr(*vector, level);
  if (form == "asm")
    return toAssembly(*vector, level);
  return std::nullopt;
}

} // namespace f8c::compiler::cpu

std::unique_ptr<f8c::compiler::Target> f8c::compiler::createCpuTarget(StringRef name) {
  const std::optional<TargetInfo> info = TargetInfo::parse(name);
  if (!info || info->isGpu())
    return nullptr;
  return std::make_unique<cpu::CpuTarget>(
      info->name(), info->vectorBits == 512 ? "x86-64-v4" : "x86-64-v3", info->vectorBits / 8);
}
