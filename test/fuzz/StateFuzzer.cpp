#include "lib/io/StateFile.h"
#include "test/fuzz/Fuzzer.h"
#include "test/fuzz/TensorFile.h"

#include <bit>
#include <cmath>

void f8c::test::fuzz(std::string_view input) {
  const std::map<std::string, std::uint32_t> lengths = {{"a/w.input", 3}, {"b/w.weight", 1}};
  const auto histories = decodeState(makeTensorFile(input), lengths);
  require(histories.size() == lengths.size(), "it gives only the histories that were asked for");
  for (const auto &[name, length] : lengths) {
    const auto &[amaxes, record] = histories.at(name);
    require(amaxes.size() == length, "a history has its cast's length");
    for (const std::uint32_t bits : amaxes)
      require(std::isfinite(std::bit_cast<float>(bits)) && bits >> 31 == 0,
              "an amax is finite and has no sign");
    require(record.value_or(0) >> 31 == 0, "a record has no sign");
  }
}
