#include "f8c/Report.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c {
namespace {

template <typename Row>
std::size_t widthOf(const std::vector<Row> &rows, std::string_view heading) {
  std::size_t width = heading.size();
  for (const Row &row : rows)
    width = std::max(width, row.name.size());
  return width;
}

std::string percent(double share) { return fmt::format("{:.3g} %", 100 * share); }

std::string tabulate(const std::vector<CastReport> &casts) {
  const std::size_t width = widthOf(casts, "cast");
  std::string text = fmt::format("{:{}}  {:8}  {:>9}  {:>22}  {:>10}  {:>10}  {:>9}\n", "cast",
                                 width, "type", "amax", "scale", "clipped", "flushed", "SQNR (dB)");
  for (const CastReport &cast : casts) {
    std::string scale = fmt::format("{:.4g}", cast.smallestScale);
    if (cast.smallestScale < cast.largestScale)
      scale += fmt::format(" to {:.4g}", cast.largestScale);
    text += fmt::format("{:{}}  {:8}  {:>9.4g}  {:>22}  {:>10}  {:>10}  {:>9.1f}\n", cast.name,
                        width, nameOf(cast.dtype), cast.amax, scale, percent(cast.clippedShare),
                        percent(cast.flushedShare), cast.sqnr);
  }
  return text;
}

std::string tabulate(const std::vector<GemmReport> &gemms) {
  const std::size_t width = widthOf(gemms, "GEMM");
  std::string text = fmt::format("{:{}}  {:>9}\n", "GEMM", width, "SQNR (dB)");
  for (const GemmReport &gemm : gemms)
    text += fmt::format("{:{}}  {:>9.1f}\n", gemm.name, width, gemm.sqnr);
  return text;
}

std::string tabulate(const std::vector<GuessReport> &guesses) {
  const std::size_t width = widthOf(guesses, "guessed scale");
  std::string text =
      fmt::format("{:{}}  {:>9}  {:>9}\n", "guessed scale", width, "guesses", "hits");
  for (const GuessReport &guess : guesses)
    text += fmt::format("{:{}}  {:9}  {:9}\n", guess.name, width, guess.guesses, guess.hits);
  return text;
}

} // namespace

std::string Report::toString() const {
  std::string text;
  auto add = [&](const auto &rows) { text += rows.empty() ? "" : tabulate(rows) + "\n"; };
  add(casts);
  add(gemms);
  add(guesses);
  if (!firstInfinity.empty())
    text += fmt::format("first infinity: {}\n", firstInfinity);
  return text + fmt::format("first NaN: {}\n", firstNan.empty() ? "none" : firstNan);
}

} // namespace f8c
