#include "compiler/codegen/cpu/MachineCode.h"

#include "lib/support/Fail.h"
#include "lib/support/Files.h"

#include "lld/Common/Driver.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

#include <fcntl.h>
#include <llvm-c/Target.h>
#include <unistd.h>

#include <future>
#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

/// The code is already vectorized, so it needs only cleanup passes. LLVM's default pipeline would
/// also merge each non-temporal store with the plain store in the other branch, and take several
/// times as long.
constexpr StringLiteral tidyPasses =
    "function(sroa,early-cse,loop-mssa(loop-rotate,licm),sink,adce)";

std::unique_ptr<llvm::TargetMachine> createMachine(StringRef level) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  const llvm::Triple triple("x86_64-unknown-linux-gnu");
  std::string error;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, level, "", options, llvm::Reloc::PIC_));
}

/// An LLVM module that is ready for code generation.
class Translation {
public:
  Translation(ModuleOp source, StringRef level) : machine(createMachine(level)) {
    registerBuiltinDialectTranslation(*source.getContext());
    registerLLVMDialectTranslation(*source.getContext());
    PassManager passes(source.getContext());
    passes.addPass(createConvertVectorToLLVMPass());
    passes.addPass(createSCFToControlFlowPass());
    passes.addPass(createConvertMathToLLVMPass());
    passes.addPass(createArithToLLVMConversionPass());
    passes.addPass(createConvertFuncToLLVMPass());
    passes.addPass(createConvertControlFlowToLLVMPass());
    passes.addPass(createUBToLLVMConversionPass());
    if (succeeded(passes.run(source)))
      module = translateModuleToLLVMIR(source, context, "f8c");
    if (!module)
      fail("LLVM refused a generated kernel, which is a bug in f8c");
    module->setTargetTriple(machine->getTargetTriple());
    module->setDataLayout(machine->createDataLayout());
    tidy();
  }

  std::string ir() const {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    return text;
  }

  std::string generate(llvm::CodeGenFileType type) {
    SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(passes, stream, nullptr, type);
    passes.run(*module);
    return std::string(bytes);
  }

private:
  void tidy() {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager callGraphs;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine.get());
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(callGraphs);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, callGraphs, modules);
    llvm::ModulePassManager passes;
    llvm::cantFail(builder.parsePassPipeline(passes, tidyPasses));
    passes.run(*module, modules);
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
};

/// Calls `write` with the path of a pipe, and returns what it writes there. lld would memory-map a
/// regular file, and crash with a signal if the disk were full.
std::string collect(const std::function<void(const std::string &)> &write) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    fail("cannot open a pipe for the linker: {}", std::generic_category().message(errno));
  const Handle<int *> closer(ends.data(), [](int *both) { std::for_each_n(both, 2, close); });
  std::future<void> writer =
      std::async(std::launch::async, write, fmt::format("/proc/self/fd/{}", ends[1]));
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  // Poll the writer, and do not wait for end of file: a concurrent fork would keep the pipe open.
  for (bool isDone = false; !isDone;) {
    isDone = writer.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
    for (ssize_t count = 0; (count = read(ends[0], chunk.data(), chunk.size())) > 0;)
      bytes.append(chunk.data(), count);
  }
  writer.get();
  return bytes;
}

std::string link(std::string_view object) {
  // lld keeps global state.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);

  const MemoryFile input(object);
  return collect([&](const std::string &output) {
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    if (lld::lldMain({"ld.lld", "-shared", "-Bsymbolic", "--threads=1", input.path().c_str(), "-o",
                      output.c_str()},
                     stream, stream, {{lld::Gnu, &lld::elf::link}})
            .retCode != 0)
      fail("cannot link the generated kernels: {}", messages);
  });
}

} // namespace

std::string toLlvmIr(ModuleOp module, StringRef level) { return Translation(module, level).ir(); }

std::string toAssembly(ModuleOp module, StringRef level) {
  return Translation(module, level).generate(llvm::CodeGenFileType::AssemblyFile);
}

std::string toSharedObject(ModuleOp module, StringRef level) {
  return link(Translation(module, level).generate(llvm::CodeGenFileType::ObjectFile));
}

} // namespace f8c::compiler::cpu
