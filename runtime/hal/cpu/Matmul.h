#pragma once

#include "f8c/TensorView.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace f8c::runtime::cpu {

/// Whether oneDNN may use these instructions.
bool uses(dnnl::cpu_isa isa);

/// result[m, n] = lhs[m, k] * rhs[n, k]^T, on packed operands of f32 or bf16.
struct MatmulShape {
  std::int64_t m, n, k;
  /// A bf16 result needs bf16 operands.
  DType operands, result;
  bool transposedLhs, transposedRhs;
  /// Whether each sum is multiplied by two factors before it is rounded to bf16.
  bool takesFactors;
  /// Whether the caller can write the right operand as `widenToPanels` does.
  bool offersPanels;

  auto operator<=>(const MatmulShape &) const = default;
};

struct MatmulOperands {
  const void *lhs, *rhs;
  void *result;
  std::array<float, 2> factors;
};

/// Matrix products on oneDNN, from a bounded set of primitives.
///
/// Under AVX-512, oneDNN generates code for each shape and keeps it in a process-wide cache, so
/// arbitrary token counts must not reach it:
/// - If m is the token count, the first `maxUncut` shapes get a kernel each. Later ones are cut
///   into *bands*, runs of rows with a few fixed heights. The result is bit-identical either way.
/// - If k is the token count, only a power of two, or three times one, gets a kernel.
/// - Everything else runs in tiles, on a generic primitive that takes its sizes at run time.
///
/// Results depend only on the operands, the shape and the thread count at construction.
class Matmuls {
  struct Kernel;

public:
  /// The number of shapes that run without being cut into bands. A training run with a constant
  /// token count stays below it, and so runs at full speed.
  static constexpr std::size_t maxUncut = 64;

  struct Plan {
    MatmulShape shape;
    /// Whether the right operand must be in panels.
    bool inPanels = false;
    /// The kernel of each band of rows, from the top. If there are none, the product runs in tiles.
    std::vector<std::shared_ptr<Kernel>> bands = {};
  };

  /// `dynamicM` and `dynamicK` say which size is a token count. A group's shape is always cut into
  /// bands, since it will seldom be seen again. `plan` and `run` throw `dnnl::error`.
  Plan plan(const MatmulShape &shape, bool dynamicM, bool dynamicK, bool isGroup = false);
  void run(const Plan &plan, const MatmulOperands &operands);

private:
  /// The oneDNN stream and memory objects that pass operands to a kernel, for one thread at a time.
  /// Bindings are pooled, because creating one takes longer than a small product.
  struct Binding {
    Binding(const Kernel &kernel, const dnnl::engine &engine, const dnnl::memory::desc &scalar);

    dnnl::stream stream;
    /// The two operands, the result, the scratchpad, and any factors.
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
    std::size_t scratchBytes;
  };

  /// Code for one shape.
  struct Kernel {
    MatmulShape shape;
    bool inPanels;
    dnnl::matmul::primitive_desc description;
    dnnl::matmul primitive;
    /// The shortest run so far, in seconds.
    std::atomic<double> fastest = 1;
    /// Guards `idle`.
    std::mutex mutex = {};
    std::vector<std::unique_ptr<Binding>> idle = {};
  };

  /// Whether the shape runs as one band. Admits it to `uncut` if there is room.
  bool staysUncut(MatmulShape shape);
  /// Returns null if oneDNN generates no code for the shape.
  std::shared_ptr<Kernel> kernelFor(const MatmulShape &shape);
  std::shared_ptr<Kernel> makeKernel(const MatmulShape &shape) const;
  /// Whether the kernel may split k among threads, which makes its result depend on their number.
  bool maySplitSums(const MatmulShape &shape) const;
  /// Runs a kernel, on one thread or on all as `TeamPolicy` decides.
  void runBand(Kernel &kernel, const MatmulOperands &operands) const;
  void execute(Kernel &kernel, MatmulOperands operands, int workers) const;

  /// Returns the primitive that takes any sizes and strides, and writes an f32 result.
  dnnl::matmul genericFor(const MatmulShape &shape);
  void runInTiles(const MatmulShape &shape, const MatmulOperands &operands);

  const dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  const dnnl::memory::desc scalar{
      {1, 1}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::ab};
  const int threads = omp_get_max_threads();
  std::mutex mutex;
  std::map<MatmulShape, std::shared_ptr<Kernel>> kernels;
  std::set<MatmulShape> uncut;
  std::map<std::tuple<DType, bool, bool>, dnnl::matmul> generics;
};

} // namespace f8c::runtime::cpu
