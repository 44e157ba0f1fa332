#include "tools/f8c/Ranks.h"

#include "f8c/Mpi.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::cli {
namespace {

/// Messages are split at this size, since MPI's counts are `int`.
constexpr std::size_t maxMessageBytes = 1 << 30;

} // namespace

Ranks Ranks::start(const std::string &name, char **) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  const Device device = name == "cpu" ? Device::cpu() : deviceOf(MPI_COMM_WORLD);
  if (name == "cuda" && device.id().kind != DeviceKind::Cuda)
    fail("expected a GPU, but got {}", device.description());
  Ranks ranks{device, groupOf(MPI_COMM_WORLD, device)};
  if (name == "auto" && ranks.group.rank() == 0)
    fmt::print(stderr, "device: {}\n", device.description());
  return ranks;
}

void Ranks::sendToFirst(int from, const Tensor &tensor) const {
  const bool sends = group.rank() == from;
  std::vector<std::byte> bytes =
      sends ? tensor.readBytes()
            : std::vector<std::byte>(byteSize(tensor.view().dtype, tensor.view().shape));
  for (std::size_t first = 0; first < bytes.size(); first += maxMessageBytes) {
    const auto count = static_cast<int>(std::min(maxMessageBytes, bytes.size() - first));
    if (sends)
      MPI_Send(&bytes[first], count, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    else
      MPI_Recv(&bytes[first], count, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (!sends)
    tensor.writeBytes(bytes);
}

void Ranks::broadcast(std::string &bytes) const {
  std::uint64_t size = bytes.size();
  MPI_Bcast(&size, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
  bytes.resize(size);
  for (std::size_t first = 0; first < size; first += maxMessageBytes)
    MPI_Bcast(&bytes[first], static_cast<int>(std::min(maxMessageBytes, size - first)), MPI_BYTE, 0,
              MPI_COMM_WORLD);
}

void Ranks::finish() { MPI_Finalize(); }

} // namespace f8c::cli
