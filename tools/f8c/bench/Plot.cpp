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

  std::string svg =
      fmt::format("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{:.0f}\" height=\"{:.0f}\" "
                  "font-family=\"sans-serif\" font-size=\"13\">\n"
                  "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n",
                  std::max(left + barsWidth + (4 * margin),
                           (2 * margin) + (static_cast<double>(title.size()) * letterWidth)),
                  bottom + (2.5 * rowHeight));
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
    svg += fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"14\" "
                       "fill=\"#7aa6d6\"/>\n",
                       left, middle - 7, value.median * scale);
    svg += line(left + (value.low * scale), middle, (value.high - value.low) * scale, 0, "black");
    svg += text(left + (value.high * scale) + 6, middle + 4, "start",
                fmt::format("{:.2f}", value.median));
  }
  return svg + line(left + scale, top, 0, height, "#c44") + "</svg>\n";
}

} // namespace f8c::cli
