#include "test/ranks/Team.h"

#include <dlfcn.h>

#include <cmath>
#include <numeric>
#include <thread>

namespace f8c::test {
namespace {

Traffic throughMpi;

void finish(MPI_Request &request) {
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;)
    std::this_thread::sleep_for(std::chrono::microseconds(500));
}

/// Lets rank 0 fill the cache before the others ask for the same code.
void firstRankFirst(const std::function<void()> &work) {
  if (worldRank() == 0)
    work();
  waitForAll();
  if (worldRank() != 0)
    work();
}

/// Says which rank a failure is on.
class RankPrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult &result) override {
    if (result.failed())
      fmt::print(stderr, "rank {}: {}:{}: {}\n", worldRank(),
                 result.file_name() ? result.file_name() : "", result.line_number(),
                 result.message());
  }
};

} // namespace

Array shardOf(const Array &whole, int rank, int size) {
  Shape shape = whole.shape.rank() == 0 ? Shape{1} : whole.shape;
  const std::int64_t rows = shape[0], each = (rows + size - 1) / size,
                     first = std::min(rows, rank * each);
  shape[0] = std::min(each, rows - first);
  const auto start = whole.values.begin() + (first * std::ssize(whole.values) / rows);
  return {shape, {start, start + shape.elements()}};
}

Values Team::join(const Values &own) const {
  std::vector<int> counts(size), starts(size);
  const auto count = static_cast<int>(own.size());
  waitForAll(communicator);
  MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, communicator);
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  Values all(starts.back() + counts.back());
  MPI_Allgatherv(own.data(), count, MPI_FLOAT, all.data(), counts.data(), starts.data(), MPI_FLOAT,
                 communicator);
  return all;
}

int worldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void waitForAll(MPI_Comm communicator) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(communicator, &request);
  finish(request);
}

void onColors(int color, const std::function<void(MPI_Comm)> &body) {
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, color < 0 ? MPI_UNDEFINED : color, 0, &communicator);
  if (color >= 0) {
    try {
      body(communicator);
    } catch (const std::exception &error) {
      // The others would wait for this rank.
      ADD_FAILURE() << error.what();
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_free(&communicator);
  }
  waitForAll();
}

void onRanks(std::initializer_list<int> counts, const std::function<void(const Team &)> &body) {
  for (const int count : counts) {
    SCOPED_TRACE(fmt::format("on {} ranks", count));
    onColors(worldRank() < count ? 0 : -1,
             [&](MPI_Comm communicator) { body(Team(communicator)); });
  }
}

Module compileOnAll(const std::string &text, const CompileOptions &options) {
  std::vector<Module> module;
  firstRankFirst([&] { module.push_back(compileForDevice(text, options)); });
  return module.front();
}

Traffic Traffic::now() {
  if (!testsAGpu())
    return throughMpi;
  void *nccl = dlopen("libnccl.so.2", RTLD_NOW);
  auto ask = [&](const char *question, const char *about) {
    return reinterpret_cast<long (*)(const char *)>(dlsym(nccl, question))(about);
  };
  return {ask("fakeNcclCalls", "ncclAllGather"), ask("fakeNcclBytes", "ncclAllGather"),
          ask("fakeNcclCalls", "ncclReduceScatter"), ask("fakeNcclBytes", "ncclReduceScatter"),
          ask("fakeNcclCalls", "ncclAllReduce")};
}

Traffic Traffic::operator-(const Traffic &earlier) const {
  return {gathers - earlier.gathers, gatheredBytes - earlier.gatheredBytes,
          reductions - earlier.reductions, reducedBytes - earlier.reducedBytes,
          allReduces - earlier.allReduces};
}

double sqnr(const Values &got, const Values &want) {
  EXPECT_EQ(got.size(), want.size());
  double signal = 0, noise = 0;
  for (std::size_t i = 0; i < std::min(got.size(), want.size()); ++i) {
    signal += std::pow(double{want[i]}, 2);
    noise += std::pow(double{got[i]} - want[i], 2);
  }
  return noise == 0 ? HUGE_VAL : 10 * std::log10(signal / noise);
}

} // namespace f8c::test

// MPI's profiling interface lets these stand before its own. What ranks compare travels as
// MPI_CHAR. NOLINTBEGIN(readability-identifier-naming)
int MPI_Iallgather(const void *from, int count, MPI_Datatype type, void *to, int each,
                   MPI_Datatype received, MPI_Comm all, MPI_Request *request) {
  f8c::test::throughMpi.gathers += type == MPI_BYTE ? 1 : 0;
  f8c::test::throughMpi.gatheredBytes += type == MPI_BYTE ? count : 0;
  return PMPI_Iallgather(from, count, type, to, each, received, all, request);
}

int MPI_Ialltoall(const void *from, int count, MPI_Datatype type, void *to, int each,
                  MPI_Datatype received, MPI_Comm all, MPI_Request *request) {
  int bytes = 0;
  MPI_Type_size(type, &bytes);
  ++f8c::test::throughMpi.reductions;
  f8c::test::throughMpi.reducedBytes += long{count} * bytes;
  return PMPI_Ialltoall(from, count, type, to, each, received, all, request);
}

int MPI_Iallreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm all, MPI_Request *request) {
  ++f8c::test::throughMpi.allReduces;
  return PMPI_Iallreduce(from, to, count, type, op, all, request);
}
// NOLINTEND(readability-identifier-naming)

int main(int argc, char **argv) {
  using namespace f8c::test;
  int level = 0, size = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  testing::InitGoogleMock(&argc, argv);
  if (size != 5) {
    fmt::print(stderr, "run this under mpirun -n 5\n");
    return 2;
  }
  if (testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
      worldRank() != 0) {
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new RankPrinter);
  }
  firstRankFirst(
      [] { const f8c::Context warm(testDevice(), f8c::groupOf(MPI_COMM_SELF, testDevice())); });
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
