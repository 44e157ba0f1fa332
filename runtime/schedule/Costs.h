#pragma once

#include "runtime/schedule/Order.h"

namespace f8c::runtime {

/// What the work in a plan costs at one size. *Work* is a model of time: the bytes that the device
/// could have moved instead.
class Costs {
public:
  Costs(const Flow &flow, const Dims &dims);

  /// The work of a part with no write on, and what each write adds.
  double workOfPart(std::uint32_t part) const { return parts[part].work; }
  double workOfWrite(std::uint32_t write) const { return writes[write]; }
  double workOfLaunch() const { return launch; }

  Effort effortOf(const Pass &pass, const Task &task) const;

  struct Total {
    double work = 0, flops = 0;
  };
  /// Of both passes.
  Total totalOf(const Order &order) const;

private:
  struct Part : Effort {
    double work;
  };

  const Flow &flow;
  std::vector<Part> parts;
  std::vector<double> writes;
  double launch;
};

} // namespace f8c::runtime
