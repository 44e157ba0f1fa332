#include "compiler/input/Bytecode.h"

#include "lib/support/Fail.h"
#include "lib/support/Handle.h"
#include "lib/support/Limits.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/AsmState.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MemoryBuffer.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

using namespace mlir;

namespace f8c::compiler {
namespace {

/// The child process's resource limits. The largest model needs a small part of each.
constexpr rlim_t maxReaderBytes = 1 << 30, maxReaderCpuSeconds = 10;
constexpr unsigned maxReaderSeconds = 120;

/// The child's answer, in memory that both processes share. It starts as zeros.
struct Reply {
  enum class Outcome : uint8_t { Crashed, Printed, Refused, TooLarge } outcome;
  size_t size;
  /// The model, or the reader's error.
  std::array<char, maxModelBytes> text;
};

/// Appends to a reply, and exits the process when the reply is full.
class ReplyStream : public llvm::raw_ostream {
public:
  explicit ReplyStream(Reply &reply) : raw_ostream(/*unbuffered=*/true), reply(reply) {}

  [[noreturn]] void finish(Reply::Outcome outcome) {
    reply.outcome = outcome;
    _exit(0);
  }

private:
  void write_impl(const char *bytes, size_t count) override {
    if (count > reply.text.size() - reply.size)
      finish(Reply::Outcome::TooLarge);
    std::copy_n(bytes, count, reply.text.begin() + reply.size);
    reply.size += count;
  }
  uint64_t current_pos() const override { return reply.size; }

  Reply &reply;
};

/// Makes any failure of this process end it quickly and quietly, without the host's handlers.
void confineChild() {
  sigset_t fatal;
  sigemptyset(&fatal);
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGALRM}) {
    std::signal(number, SIG_DFL);
    sigaddset(&fatal, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
  llvm::install_fatal_error_handler([](void *, const char *, bool) { _exit(1); });
  prctl(PR_SET_DUMPABLE, 0);
  close(STDERR_FILENO);

  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = (pages * sysconf(_SC_PAGESIZE)) + maxReaderBytes;
  const rlimit memory{bytes, bytes}, time{maxReaderCpuSeconds, maxReaderCpuSeconds};
  setrlimit(RLIMIT_AS, &memory);
  setrlimit(RLIMIT_CPU, &time);
  // Another thread may have held a lock at the fork, and waiting for it uses no CPU time.
  alarm(maxReaderSeconds);
}

[[noreturn]] void readInChild(MLIRContext *context, StringRef bytes, Reply &reply) {
  ReplyStream stream(reply);
  try {
    confineChild();
    const ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
        return;
      stream << diagnostic.str();
      stream.finish(Reply::Outcome::Refused);
    });
    // The text's parser then refuses such an op by name.
    context->allowUnregisteredDialects();
    // The reader needs aligned bytes.
    const auto buffer = llvm::MemoryBuffer::getMemBufferCopy(bytes);
    Block block;
    if (failed(readBytecodeFile(*buffer, &block, {context, /*verifyAfterParse=*/false})))
      stream.finish(Reply::Outcome::Crashed);
    for (Operation &op : block) {
      op.print(stream, OpPrintingFlags().printGenericOpForm().enableDebugInfo().useLocalScope());
      stream << "\n";
    }
    stream.finish(Reply::Outcome::Printed);
  } catch (const std::exception &) {
    stream.finish(Reply::Outcome::Crashed);
  }
}

} // namespace

bool isBytecode(StringRef bytes) { return mlir::isBytecode(llvm::MemoryBufferRef(bytes, "")); }

std::string bytecodeToText(MLIRContext *context, StringRef bytes, const std::string &name) {
  void *memory =
      mmap(nullptr, sizeof(Reply), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    failOutOfMemory("cannot read the MLIR bytecode in '{}'", name);
  const Handle<void *> mapping(memory, [](void *owned) { munmap(owned, sizeof(Reply)); });
  Reply &reply = *static_cast<Reply *>(memory);

  const pid_t child = fork();
  if (child < 0)
    fail("cannot start a process to read the MLIR bytecode in '{}': {}", name,
         std::generic_category().message(errno));
  if (child == 0)
    readInChild(context, bytes, reply);
  // The outcome is in shared memory, since a host that reaps its children would consume an exit
  // status.
  llvm::sys::RetryAfterSignal(-1, waitpid, child, nullptr, 0);

  const std::string_view text(reply.text.data(), std::min(reply.size, reply.text.size()));
  if (reply.outcome == Reply::Outcome::Printed)
    return std::string(text);
  if (reply.outcome == Reply::Outcome::TooLarge)
    fail("as text, '{}' is larger than the limit of {} MiB", name, maxModelBytes >> 20);
  if (reply.outcome == Reply::Outcome::Refused)
    fail(
        "cannot read '{}': its MLIR bytecode is damaged, cut off, or of another dialect or a later "
        "MLIR: {}",
        name, text);
  fail("cannot read '{}': its MLIR bytecode is damaged, or nested deeper than the limit of {}",
       name, maxNesting);
}

} // namespace f8c::compiler
