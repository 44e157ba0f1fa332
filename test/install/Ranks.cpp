/// Makes a group of two ranks.

#include "Train.h"

#include <f8c/Mpi.h>

int main() {
  MPI_Init(nullptr, nullptr);
  const f8c::Device device = f8c::deviceOf(MPI_COMM_WORLD);
  const bool passed = f8c::groupOf(MPI_COMM_WORLD, device).size() == 2 &&
                      refuses([&] { f8c::groupOf(MPI_COMM_NULL, device); });
  MPI_Finalize();
  return passed ? 0 : 1;
}
