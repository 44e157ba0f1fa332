#pragma once

#include "tools/f8c/bench/Plot.h"
#include "tools/f8c/support/Commands.h"

namespace f8c::cli {

/// A progress line on standard error. On a terminal, the destructor erases it.
class Progress {
public:
  explicit Progress(std::string_view what);
  Progress(std::size_t index, std::size_t count, std::string_view what);
  Progress(const Progress &) = delete;
  ~Progress();
};

/// A benchmark's table, CSV and plot. Each row is written to all three at once, so an interrupted
/// run leaves its results so far.
class Results {
public:
  struct Headings {
    std::string title, table, csv, axis;
  };

  /// Prints the title. Throws if a file could not be written, before any time is spent.
  Results(const BenchOptions &options, Headings headings);

  void add(const std::string &tableRow, const std::string &csvRow, Bar bar);
  /// Writes the final files. Call it after the last row.
  void finish() const { save(/*isLast=*/true); }

private:
  void save(bool isLast) const;

  const BenchOptions &options;
  const Headings headings;
  std::string csv = headings.csv + "\n";
  std::vector<Bar> bars;
};

/// Whether the device has `bytes` free. If not, prints that `what` is skipped.
bool hasRoom(const Device &device, double bytes, std::string_view what);

} // namespace f8c::cli
