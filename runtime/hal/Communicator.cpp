#include "runtime/hal/Communicator.h"

#include "f8c/Memory.h"
#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace f8c {
namespace runtime {
namespace {

constexpr std::string_view failed = "failed: ";

std::string_view lineAt(std::string_view text, std::size_t position) {
  const std::size_t start = text.substr(0, position).rfind('\n') + 1;
  const std::string_view line = text.substr(start, text.find('\n', start) - start);
  return line.empty() ? "has nothing there" : line;
}

/// Throws an error that names the first rank that failed, or else the first whose claim differs
/// from the most common one.
[[noreturn]] void failToAgree(std::vector<std::string> claims) {
  for (std::size_t rank = 0; rank < claims.size(); ++rank)
    if (claims[rank].starts_with(failed))
      fail("rank {} {}", rank, claims[rank]);
  std::map<std::string_view, int> votes;
  for (std::string &claim : claims)
    ++votes[claim += '\n'];
  const auto usual =
      std::ranges::max_element(claims, {}, [&](const std::string &claim) { return votes[claim]; });
  const auto odd =
      std::ranges::find_if(claims, [&](const std::string &claim) { return claim != *usual; });
  const std::size_t position = std::ranges::mismatch(*usual, *odd).in1 - usual->begin();
  fail("the ranks disagree: rank {} {}, but rank {} {}", odd - claims.begin(),
       lineAt(*odd, position), usual - claims.begin(), lineAt(*usual, position));
}

} // namespace

ClaimSummary::ClaimSummary(std::string_view claim)
    : hash(XXH3_64bits(claim.data(), claim.size())), length(claim.size()) {}

Communicator::Communicator(int rank, int size, DeviceId device, const GroupOptions &options)
    : rank(rank), size(size), device(device), timeout(options.timeout) {
  if (timeout.count() <= 0 || timeout > std::chrono::years(1))
    fail("expected GroupOptions::timeout to be from 1 ms to a year, but got {} ms",
         timeout.count());
}

void Communicator::agree(const std::string &claim) {
  const ClaimSummary own(claim);
  std::vector<ClaimSummary> all(size);
  std::memcpy(static_cast<void *>(all.data()),
              exchange({reinterpret_cast<const char *>(&own), sizeof own}).data(),
              size * sizeof own);
  if (std::ranges::count(all, own) == size)
    return;

  // A huge length is really the ballot of a rank that votes on its GPU. That rank sends no text.
  const auto wordiest = std::ranges::max_element(all, {}, &ClaimSummary::length);
  const std::size_t longest = wordiest->length;
  if (longest > UINT32_MAX)
    abandon(Error(fmt::format("the ranks disagree: rank {} makes another call as this one {}",
                              wordiest - all.begin(), lineAt(claim, 0))));
  const std::string texts = exchange(claim + std::string(longest - claim.size(), ' '));
  std::vector<std::string> claims(size);
  for (int other = 0; other < size; ++other)
    claims[other] = texts.substr(other * longest, all[other].length);
  failToAgree(std::move(claims));
}

void Communicator::agreeOn(const std::function<std::string()> &attempt) {
  std::string claim;
  try {
    claim = attempt();
  } catch (const BudgetError &error) {
    try {
      agree(std::string(failed) + error.what());
    } catch (const Error &named) {
      throw BudgetError(named.what(), error.smallestBudget());
    }
    throw;
  } catch (const Error &error) {
    agree(std::string(failed) + error.what());
    throw;
  }
  agree(claim);
}

Shard shardOf(const Shape &whole, int rank, int size) {
  Shape shape = whole.rank() == 0 ? Shape{1} : whole;
  shape.elements(); // Throws if the shape is invalid.
  const std::int64_t each = ceilDiv(shape[0], size), first = std::min(each * rank, shape[0]);
  shape[0] = std::min(each, shape[0] - first);
  return {first, shape};
}

#if !F8C_NCCL
std::shared_ptr<Communicator> createNcclCommunicator(ncclComm *, const GroupOptions &) {
  fail("this build of f8c cannot shard across GPUs; install nccl.h and configure with F8C_NCCL=ON");
}
// NOLINTNEXTLINE(performance-unnecessary-value-param): the NCCL build takes ownership.
std::shared_ptr<Communicator> createNcclCommunicator(std::shared_ptr<Communicator>, int) {
  return createNcclCommunicator(nullptr, GroupOptions());
}
#endif

} // namespace runtime

Group groupOf(ncclComm *communicator, const GroupOptions &options) {
  return Internal::group(runtime::createNcclCommunicator(communicator, options));
}

int Group::rank() const { return impl->rank; }
int Group::size() const { return impl->size; }
void Group::synchronize() const { impl->synchronize(); }
Shard Group::shardOf(const Shape &whole) const { return runtime::shardOf(whole, rank(), size()); }

} // namespace f8c
