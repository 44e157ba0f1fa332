/// The votes around collectives, on one GPU. Copies stand for the all-gather of the ballots.

#include "runtime/hal/nccl/CollectiveGuard.h"
#include "test/support/CudaCaller.h"
#include "test/support/Model.h"

#include <bit>
#include <cmath>

namespace f8c::test {
namespace {

using runtime::cuda::Ballot;
using runtime::cuda::CollectiveGuard;

class Votes : public CudaCaller {
protected:
  void deliver(const CollectiveGuard &from, int rank, const CollectiveGuard &to) const {
    EXPECT_CUDA(cuMemcpyDtoDAsync(std::bit_cast<CUdeviceptr>(to.ballots() + rank),
                                  std::bit_cast<CUdeviceptr>(from.ballots() + rank), sizeof(Ballot),
                                  stream.get()));
  }

  void vote(std::uint64_t ofZero, std::uint64_t ofOne, bool arrives = true) {
    zero.cast(ofZero);
    one.cast(ofOne);
    deliver(zero, 0, one);
    if (arrives)
      deliver(one, 1, zero);
    zero.count();
    one.count();
    EXPECT_CUDA(cuStreamSynchronize(stream.get()));
  }

  bool poisons(const CollectiveGuard &guard) const {
    const Tensor value = toDevice(testDevice(), DType::F32, filledArray({}, 1));
    guard.poison(std::array{value.view()}, stream.get());
    return std::isnan(value.read(stream.get()).front());
  }

  static auto failure(bool isOtherCall, int rank, std::uint64_t vote) {
    return testing::Optional(testing::FieldsAre(isOtherCall, rank, vote));
  }

  const runtime::cuda::Gpu gpu{0};
  const Handle<CUstream> stream = newStream();
  CollectiveGuard zero{gpu, 0, 2, stream.get()}, one{gpu, 1, 2, stream.get()};
};

TEST_F(Votes, AnotherCallFailsBothRanksForGood) {
  vote(7, 7);
  EXPECT_FALSE(zero.failure() || one.failure() || poisons(zero) || poisons(one));
  vote(7, 8);
  vote(9, 9);
  EXPECT_THAT(zero.failure(), failure(true, 1, 2));
  EXPECT_THAT(one.failure(), failure(true, 0, 2));
  EXPECT_TRUE(poisons(zero) && poisons(one));
}

TEST_F(Votes, TheLastBallotDoesNotPassForAMissingOne) {
  vote(7, 7);
  vote(7, 7, /*arrives=*/false);
  EXPECT_THAT(zero.failure(), failure(false, 1, 2));
  EXPECT_FALSE(one.failure());
  vote(7, 7);
  EXPECT_THAT(one.failure(), failure(false, 0, 3));
}

TEST_F(Votes, AnAbortFailsEveryRankAlthoughAllBallotsArrive) {
  one.noteAbort();
  vote(7, 7);
  EXPECT_TRUE(poisons(zero) && poisons(one));
}

TEST_F(Votes, PoisonFillsEachViewAndNothingAroundIt) {
  vote(1, 2);
  std::vector<Tensor> tensors;
  std::vector<TensorView> views = {TensorView()};
  for (int i = 0; i < 10; ++i) {
    const DType type = std::array{DType::F32, DType::BF16, DType::F16}.at(i % 3);
    tensors.push_back(toDevice(testDevice(), type, filledArray({3, 40, 50}, 1)));
    views.push_back(slice(tensors.back(), 2, 1, i));
  }
  zero.poison(views, stream.get());
  for (int i = 0; i < 10; ++i) {
    const Values values = tensors[i].read(stream.get());
    for (int at = 0; at < std::ssize(values); ++at)
      ASSERT_EQ(std::isnan(values[at]), at % 50 >= 1 && at % 50 <= i) << i << " " << at;
  }
}

} // namespace
} // namespace f8c::test
