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
  /// A result of bf16 needs operands of bf16.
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
/// Under AVX-512, oneDNN generates code for each shape, and keeps it in a cache that belongs to the
/// whole process. So token counts must not reach it as they come. Where tokens are rows, the first
/// few shapes get code of their own, and later ones are cut into bands of a few sizes, which gives
/// each row the same bits. Tokens that are summed over get code of their own only at round counts.
/// All else runs in tiles, on a primitive that takes its sizes at run time.
///
/// The bits depend on the shape and on the thread count at construction, and on nothing else.
class Matmuls {
  struct Kernel;

public:
  /// How many shapes are not cut into bands, which keeps a steady token count at full speed.
  static constexpr std::size_t maxUncut = 64;

  struct Plan {
    MatmulShape shape;
    /// Whether the right operand must be in panels.
    bool inPanels = false;
    /// One for each band of rows, from the top. If it is empty, the product runs in tiles.
    std::vector<std::shared_ptr<Kernel>> bands = {};
  };

  /// The flags say which size is a token count. Both functions throw `dnnl::error`.
  Plan plan(const MatmulShape &shape, bool dynamicM, bool dynamicK);
  void run(const Plan &plan, const MatmulOperands &operands);

private:
  /// The objects through which one thread at a time gives a kernel its operands. They are reused,
  /// because making them takes longer than a small product does.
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

  /// Whether all rows may take one kernel, whatever their number.
  bool staysUncut(MatmulShape shape);
  /// Null if oneDNN generates no code for the shape.
  std::shared_ptr<Kernel> kernelFor(const MatmulShape &shape);
  std::shared_ptr<Kernel> makeKernel(const MatmulShape &shape) const;
  /// Whether the kernel may share one sum among threads, so that its bits depend on their number.
  bool maySplitSums(const MatmulShape &shape) const;
  /// Chooses how many threads the kernel gets.
  void runBand(Kernel &kernel, const MatmulOperands &operands) const;
  void execute(Kernel &kernel, MatmulOperands operands, int workers) const;

  /// The primitive for any sizes and strides, with a result of f32.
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
