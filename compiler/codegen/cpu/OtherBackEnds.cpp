/// lld registers every back end that LLVM was built with, for link-time optimization, which f8c
/// never asks of it. These empty entry points keep all but x86 out of each program.

// LLVM's list has x86 too, whose real entry points are needed.
#define X86 NotX86

#define F8C_DEFINE_EMPTY(name)                                                                     \
  extern "C" void LLVMInitialize##name##TargetInfo() {}                                            \
  extern "C" void LLVMInitialize##name##Target() {}                                                \
  extern "C" void LLVMInitialize##name##TargetMC() {}                                              \
  extern "C" void LLVMInitialize##name##AsmPrinter() {}                                            \
  extern "C" void LLVMInitialize##name##AsmParser() {}
// The second macro lets the name expand before it is pasted.
#define LLVM_TARGET(name) F8C_DEFINE_EMPTY(name)
#include "llvm/Config/Targets.def"
