#include "dialects/Step/Matrix.h"

using namespace mlir;

namespace f8c::step {

Attribute ExtentAttr::parse(AsmParser &parser, Type) {
  int64_t factor = 1, divisor = 1;
  SmallVector<unsigned> dims;
  if (parser.parseLess())
    return {};
  do {
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name))) {
      if (parser.parseInteger(factor))
        return {};
    } else if (!name.consume_front("d") || name.getAsInteger(10, dims.emplace_back())) {
      parser.emitError(parser.getNameLoc(), "expected a number, or a dimension such as d0");
      return {};
    }
  } while (succeeded(parser.parseOptionalStar()));
  if ((succeeded(parser.parseOptionalKeyword("ceildiv")) && parser.parseInteger(divisor)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<ExtentAttr>(parser.getNameLoc(), parser.getContext(), factor,
                                       ArrayRef(dims), divisor);
}

void ExtentAttr::print(AsmPrinter &printer) const {
  llvm::ListSeparator times(" * ");
  raw_ostream &os = printer.getStream() << "<";
  for (const unsigned dim : getDims())
    os << times << "d" << dim;
  if (getFactor() != 1 || getDims().empty())
    os << times << getFactor();
  if (getDivisor() != 1)
    os << " ceildiv " << getDivisor();
  os << ">";
}

LogicalResult ExtentAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t factor,
                                 ArrayRef<unsigned>, int64_t divisor) {
  if (factor >= 0 && divisor > 0)
    return success();
  return emitError() << "expected a factor that is not negative and a positive divisor, but got "
                     << factor << " and " << divisor;
}

LogicalResult ScalesAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows,
                                 int64_t depth, int64_t padding, bool, bool, bool) {
  if (rows >= 0 && depth >= 0 && padding > 0)
    return success();
  return emitError() << "expected rows and a depth that are not negative and a positive padding, "
                     << "but got " << rows << ", " << depth << " and " << padding;
}

} // namespace f8c::step
