#pragma once

/// The extension f8c._native, which is the part of the C++ API that the Python package uses.
/// f8c/_native.pyi has its types.

#include "f8c/f8c.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

namespace f8c::python {

namespace nb = nanobind;

using Released = nb::call_guard<nb::gil_scoped_release>;

inline Shape shapeOf(const std::vector<std::int64_t> &sizes) {
  Shape shape;
  for (const std::int64_t size : sizes)
    shape.append(size);
  return shape;
}

inline Stream streamAt(std::uintptr_t address) { return std::bit_cast<Stream>(address); }

/// Holds an observer, whose own type is opaque.
struct Observer {
  std::shared_ptr<ReportRecorder::Call> call;
};

void bindCasters(nb::module_ &module);
void bindCommand(nb::module_ &module);
void bindReport(nb::module_ &module);
void bindCompiler(nb::module_ &module);
void bindState(nb::module_ &module);
void bindLauncher(nb::module_ &module);

} // namespace f8c::python
