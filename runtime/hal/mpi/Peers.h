#pragma once

#include <mpi.h>

#include <chrono>
#include <span>
#include <string>

namespace f8c::runtime::mpi {

/// Throws unless `result` is a success; `action` completes "MPI failed to".
void check(int result, std::string_view action);

/// A duplicate of the caller's communicator, on which every wait has a timeout.
class Peers {
public:
  Peers(MPI_Comm original, std::chrono::milliseconds timeout);
  Peers(const Peers &) = delete;
  ~Peers();

  /// Waits for the requests. If any rank times out, throws an error that names the ranks that were
  /// not waiting. MPI may still write to the requests' memory after that.
  void wait(std::span<MPI_Request> requests);
  /// Returns the communicator. After a timeout, throws that error again.
  MPI_Comm communicator() const;

private:
  [[noreturn]] void callRoll();

  const std::chrono::milliseconds timeout;
  MPI_Comm own = MPI_COMM_NULL;
  std::string failure;
};

} // namespace f8c::runtime::mpi
