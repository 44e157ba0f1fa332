#include "tools/f8c/bench/Results.h"

#include "lib/support/Files.h"
#include "tools/f8c/support/Output.h"

#include <fmt/format.h>
#include <unistd.h>

namespace f8c::cli {
namespace {

bool isWatched() { return isatty(STDERR_FILENO) != 0; }

void printNow(std::string_view line) {
  fmt::print("{}\n", line);
  flushOutput();
}

} // namespace

Progress::Progress(std::string_view what) {
  fmt::print(stderr, "{}...{}", what, isWatched() ? "" : "\n");
}

Progress::Progress(std::size_t index, std::size_t count, std::string_view what)
    : Progress(fmt::format("[{}/{}] {}", index + 1, count, what)) {}

Progress::~Progress() {
  if (isWatched())
    std::fputs("\r\033[K", stderr);
}

Results::Results(const BenchOptions &options, Headings headings)
    : options(options), headings(std::move(headings)) {
  refuseToReplace(options.csv, {options.plot});
  checkWritable({options.csv, options.plot});
  printNow(this->headings.title + ": medians, with their quartiles\n" + this->headings.table);
}

void Results::add(const std::string &tableRow, const std::string &csvRow, Bar bar) {
  printNow(tableRow);
  csv += csvRow + "\n";
  bars.push_back(std::move(bar));
  save(/*isLast=*/false);
}

// Output to a pipe or device cannot be replaced, so it gets only the final version.
void Results::save(bool isLast) const {
  auto isDue = [&](const std::string &path) {
    return !path.empty() && (isLast || !isStream(path));
  };
  if (isDue(options.csv))
    writeFile(options.csv, {csv});
  if (isDue(options.plot))
    writeFile(options.plot, {plot(headings.title, headings.axis, bars)});
}

bool hasRoom(const Device &device, double bytes, std::string_view what) {
  // The other 5 % is left for allocation rounding, and for the libraries' own memory.
  constexpr double usable = 0.95, gibibyte = 1 << 30;
  const auto free = static_cast<double>(backendOf(device).freeBytes());
  if (bytes <= free * usable)
    return true;
  printNow(fmt::format("{}: skipped, because it needs {:.2f} GiB of memory and {:.2f} GiB is free",
                       what, bytes / usable / gibibyte, free / gibibyte));
  return false;
}

} // namespace f8c::cli
