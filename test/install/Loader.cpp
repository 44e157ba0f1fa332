/// Trains a model that is already compiled.

#include "Train.h"

int main() {
  const f8c::Module module = f8c::Module::load("linear.f8c");
  f8c::Context context(f8c::Device::best());
  const bool passed = train(context, module) && refuses<f8c::BudgetError>([&] {
                        context.setMemoryOptions({.budget = 1});
                        train(context, module);
                      });
  return passed ? 0 : 1;
}
