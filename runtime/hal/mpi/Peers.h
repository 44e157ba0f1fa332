#pragma once

#include <mpi.h>

#include <chrono>
#include <span>
#include <string>

namespace f8c::runtime::mpi {

/// Throws unless `result` is a success; `action` completes "MPI failed to".
void check(int result, std::string_view action);

/// A copy of the caller's communicator, on which no wait lasts for ever.
class Peers {
public:
  Peers(MPI_Comm original, std::chrono::milliseconds timeout);
  Peers(const Peers &) = delete;
  ~Peers();

  /// Throws if a rank gives up waiting, and names those that are not waiting too. MPI may still
  /// write to the requests' memory after that.
  void wait(std::span<MPI_Request> requests);
  /// Throws the error of such a wait again.
  MPI_Comm communicator() const;

private:
  [[noreturn]] void callRoll();

  const std::chrono::milliseconds timeout;
  MPI_Comm own = MPI_COMM_NULL;
  std::string failure;
};

} // namespace f8c::runtime::mpi
