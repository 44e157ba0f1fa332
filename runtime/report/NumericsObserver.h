#pragma once

/// The measurements behind a numerics report. They are made on the host, between the steps of a
/// plan that keeps every value in memory.

#include "f8c/Report.h"
#include "runtime/exec/Invocation.h"

#include <map>

namespace f8c::runtime {

/// What the observers of one report have found so far.
class Findings {
public:
  /// Sums of squares.
  struct Powers {
    void add(double exact, double got);
    double sqnr() const;

    double signal = 0, noise = 0;
  };
  /// Until `summarize`, `report` has counts in place of its shares.
  struct Cast {
    CastReport report;
    Powers powers;
    /// Stands in for the range of scales while that is empty.
    float anyScale = 0;
  };

  /// Both return the entry of that name, and add it if it is new.
  Cast &cast(const std::string &name);
  Powers &gemm(const std::string &name);
  /// Notes the name of a tensor if it is the first with a NaN or an infinity.
  void checkFinite(std::span<const float> values, const std::string &name);
  bool hasNan() const { return !firstNan.empty(); }

  Report summarize() const;

private:
  std::vector<Cast> casts;
  std::vector<std::pair<std::string, Powers>> gemms;
  /// The position of each name in `casts` or `gemms`.
  std::map<std::string, std::size_t> castPositions, gemmPositions;
  std::string firstNan, firstInfinity;
};

/// Follows one forward call, and then its backward call.
class NumericsObserver : public PassObserver {
public:
  NumericsObserver(Backend &backend, std::string layer)
      : backend(backend), layer(std::move(layer)) {}

  /// Both must outlive the call.
  void startCall(Findings &into, const Invocation &of, Stream on);
  void beforeStep(const Step &step) override;
  void afterChunk() override;
  void afterPass() override;

private:
  using Bytes = std::vector<std::byte>;
  /// What a float8 matrix was cast from.
  struct Origin {
    std::shared_ptr<const Bytes> bytes;
    DType type;
    bool transposed;
  };

  const Buffer &bufferOf(BufferId id) const { return call->graph.plan.buffers[id]; }
  Bytes download(const void *from, std::size_t bytes) const;
  Bytes download(BufferId id) const;
  /// Returns the groups of a step that have rows. Without `groups`, all `rows` are one group.
  std::vector<RowGroup> groupsOf(const std::optional<Grouping> &groups, std::int64_t rows) const;
  void checkFinite(BufferId id);
  void measureCast(const std::string &name, const Probe &probe);
  void measureCast(const std::string &name, const Probe &probe, const RowGroup &group);
  void measureGemm(const std::string &name, const Gemm &gemm);
  void measureGemm(const std::string &name, const Gemm &gemm, const RowGroup &group);
  /// Runs a GEMM into memory of its own, and returns the result.
  std::vector<float> multiply(const GemmShape &shape, GemmOperands operands) const;

  Backend &backend;
  std::string layer;
  std::map<BufferId, Origin> origins;

  Findings *findings = nullptr;
  const Invocation *call = nullptr;
  Stream stream = nullptr;
  std::vector<bool> checked;
  /// The inputs of this call's casts, which two layouts share.
  std::map<BufferId, std::shared_ptr<const Bytes>> inputs;
};

} // namespace f8c::runtime
