/// Bindings for the numerics report.

#include "python/Native.h"

namespace f8c::python {

void bindReport(nb::module_ &module) {
  nb::class_<CastReport>(module, "CastReport")
      .def_ro("name", &CastReport::name)
      .def_ro("amax", &CastReport::amax)
      .def_ro("clipped_share", &CastReport::clippedShare)
      .def_ro("flushed_share", &CastReport::flushedShare)
      .def_ro("sqnr", &CastReport::sqnr);
  nb::class_<GemmReport>(module, "GemmReport")
      .def_ro("name", &GemmReport::name)
      .def_ro("sqnr", &GemmReport::sqnr);
  nb::class_<Report>(module, "Report")
      .def_ro("casts", &Report::casts)
      .def_ro("gemms", &Report::gemms)
      .def_ro("first_nan", &Report::firstNan)
      .def_ro("first_infinity", &Report::firstInfinity);
  const nb::class_<Observer> observer(module, "Observer");
  nb::class_<ReportRecorder>(module, "Recorder")
      .def(nb::init<>())
      .def("observe",
           [](const ReportRecorder &self, const Device &device, const std::string &layer) {
             return Observer{self.observe(device, layer)};
           })
      .def("report", &ReportRecorder::report);
}

} // namespace f8c::python
