#pragma once

/// The measurements behind a numerics report. They are made on the host, between the steps of a
/// plan that keeps every value in memory.

#include "f8c/Report.h"
#include "runtime/Call.h"
#include "runtime/hal/Backend.h"

#include <map>

namespace f8c::runtime {

/// What the inspectors of one report have found so far.
class Findings {
public:
  /// Sums of squares.
  struct Powers {
    void add(double exact, double got);
    double sqnr() const;

    double signal = 0, noise = 0;
  };
  /// Until it is summarized, `report` has counts in place of its shares.
  struct Cast {
    CastReport report;
    Powers powers;
    /// Stands in for the range of scales while that is empty.
    float anyScale = 0;
  };

  /// Each makes the entry if it is new.
  Cast &cast(const std::string &name);
  Powers &gemm(const std::string &name);
  /// Notes a tensor that is the first with a NaN or an infinity.
  void checkFinite(std::span<const float> values, const std::string &name);
  bool hasNan() const { return !firstNan.empty(); }

  Report summarize() const;

private:
  std::vector<Cast> casts;
  std::vector<std::pair<std::string, Powers>> gemms;
  /// Of each name, in its own list.
  std::map<std::string, std::size_t> castPositions, gemmPositions;
  std::string firstNan, firstInfinity;
};

/// Follows one forward call, and then its backward call.
class Inspector {
public:
  Inspector(Backend &backend, const format::PlanT &plan, std::string layer)
      : backend(backend), plan(plan), layer(std::move(layer)) {}

  /// Both must outlive the call.
  void startCall(Findings &into, const Call &of, Stream on);
  /// Before a step runs.
  void look(const format::StepT &step, std::span<void *const> reads);
  /// After the last.
  void lookAtOutputs();

private:
  using Bytes = std::vector<std::byte>;
  /// What a float8 matrix was cast from.
  struct Origin {
    std::shared_ptr<const Bytes> bytes;
    DType type;
    bool transposed;
  };

  Bytes download(BufferId id, const void *address) const;
  std::vector<float> read(BufferId id, const void *address) const;
  void checkFinite(BufferId id, const void *address);
  void measureCast(const format::StepT &step, std::span<void *const> reads);
  void measureGemm(const format::StepT &step, std::span<void *const> reads);
  std::vector<float> multiply(const GemmShape &shape, std::span<void *const> reads) const;

  Backend &backend;
  const format::PlanT &plan;
  std::string layer;
  std::map<BufferId, Origin> origins;

  Findings *findings = nullptr;
  const Call *call = nullptr;
  Stream stream = nullptr;
  std::vector<bool> checked;
  /// The inputs of this call's casts, which two layouts share.
  std::map<BufferId, std::shared_ptr<const Bytes>> inputs;
};

} // namespace f8c::runtime
