/// Compiles a model and trains it.

#include "Train.h"

int main() {
  f8c::Context context(f8c::Device::best());
  const bool passed = train(context, f8c::compile("linear.mlir", context.device())) && refuses([&] {
                        f8c::compile(f8c::ModelText{"not a model"}, context.device());
                      });
  return passed ? 0 : 1;
}
