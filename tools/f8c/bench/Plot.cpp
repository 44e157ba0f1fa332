#include "tools/f8c/bench/Plot.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace f8c::cli {
namespace {

/// In pixels.
constexpr double margin = 16, rowHeight = 22, letterWidth = 7.5, barsWidth = 480, top = 44;
constexpr std::string_view baselineColour = "#c44";

/// XML has no way to write a control character, or bytes that are not UTF-8.
std::string escape(std::string_view text) {
  std::string plain = llvm::json::isUTF8(text) ? std::string(text) : llvm::json::fixUTF8(text);
  std::ranges::replace_if(plain, [](unsigned char byte) { return byte < ' '; }, ' ');
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(plain, stream);
  return escaped;
}

std::string text(double x, double y, std::string_view anchor, std::string_view words) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor,
                     escape(words));
}

std::string line(double x, double y, double across, double down, std::string_view colour) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}l{:.1f} {:.1f}\" stroke=\"{}\"/>\n", x, y, across,
                     down, colour);
}

std::string box(double x, double middle, double width) {
  return fmt::format(
      "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"14\" fill=\"#7aa6d6\"/>\n", x,
      middle - 7, width);
}

std::string whisker(double x, double middle, double width) {
  return line(x, middle, width, 0, "black") + line(x, middle - 4, 0, 8, "black") +
         line(x + width, middle - 4, 0, 8, "black");
}

/// Returns one row as wide as the bars, which names each kind of mark.
std::string legend(double left, double middle) {
  constexpr double markWidth = 24;
  const double second = left + (0.25 * barsWidth), third = left + (0.75 * barsWidth);
  auto caption = [&](double x, std::string_view words) {
    return text(x + markWidth + (margin / 2), middle + 4, "start", words);
  };
  return box(left, middle, markWidth) + caption(left, "median") +
         whisker(second, middle, markWidth) + caption(second, "lower to upper quartile") +
         line(third + markWidth, middle - 8, 0, 16, baselineColour) + caption(third, "baseline");
}

/// Returns the tick spacing: 1, 2 or 5 times a power of ten, such that there are at most 8 ticks.
double tickFor(double largest) {
  const double power = std::pow(10, std::floor(std::log10(largest / 8)));
  for (const double factor : {1, 2, 5})
    if (largest <= 8 * factor * power)
      return factor * power;
  return 10 * power;
}

} // namespace

std::string plot(std::string_view title, std::string_view axis, const std::vector<Bar> &bars) {
  double largest = 1, letters = 0;
  for (const Bar &bar : bars) {
    largest = std::isfinite(bar.value.high) ? std::max(largest, bar.value.high) : largest;
    letters = std::max(letters, static_cast<double>(bar.label.size()));
  }
  const double tick = tickFor(largest), ticks = std::ceil(largest / tick);
  const double left = (2 * margin) + (letters * letterWidth), scale = barsWidth / (ticks * tick);
  const double height = rowHeight * static_cast<double>(bars.size()), bottom = top + height;
  const double right = left + barsWidth;

  std::string svg =
      fmt::format("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{:.0f}\" height=\"{:.0f}\" "
                  "font-family=\"sans-serif\" font-size=\"13\">\n"
                  "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n",
                  std::max(right + (5 * margin),
                           (2 * margin) + (static_cast<double>(title.size()) * letterWidth)),
                  bottom + (4 * rowHeight));
  svg += text(margin, 1.5 * margin, "start", title);
  for (int i = 0; i <= ticks; ++i) {
    svg += line(left + (i * tick * scale), top, 0, height, "#ddd");
    svg +=
        text(left + (i * tick * scale), bottom + margin, "middle", fmt::format("{:g}", i * tick));
  }
  svg += text(left + (barsWidth / 2), bottom + margin + rowHeight, "middle", axis);
  double middle = top - (rowHeight / 2);
  for (const auto &[label, value] : bars) {
    middle += rowHeight;
    svg += text(left - (margin / 2), middle + 4, "end", label);
    svg += box(left, middle, value.median * scale);
    svg += whisker(left + (value.low * scale), middle, (value.high - value.low) * scale);
    // The values have a column beside the grid, where no line can cross them.
    svg += text(right + margin, middle + 4, "start", fmt::format("{:.2f}", value.median));
  }
  svg += line(left + scale, top, 0, height, baselineColour);
  return svg + legend(left, bottom + (3 * rowHeight)) + "</svg>\n";
}

} // namespace f8c::cli
