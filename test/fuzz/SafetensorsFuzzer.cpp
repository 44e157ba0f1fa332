#include "lib/io/Safetensors.h"
#include "lib/support/Shape.h"
#include "test/fuzz/Fuzzer.h"
#include "test/fuzz/TensorFile.h"

void f8c::test::fuzz(std::string_view input) {
  const std::string file = makeTensorFile(input);
  for (const auto &entry : Safetensors::fromBytes(file).tensors) {
    const StoredTensor &tensor = entry.second;
    require(tensor.bytes.data() >= file.data() &&
                tensor.bytes.data() + tensor.bytes.size() <= file.data() + file.size(),
            "a tensor lies inside the file");
    // With a copy, ASan sees a conversion that runs into the next tensor.
    const std::vector<char> bytes(tensor.bytes.begin(), tensor.bytes.end());
    const StoredTensor copy{tensor.dtype, tensor.sizes, {bytes.data(), bytes.size()}};
    for (const DType type : {DType::F32, DType::F16, DType::BF16, DType::F8E4M3FN})
      attempt([&] {
        const std::size_t size = copy.convertTo(type).size();
        require(size == byteSize(type, copy.shape()), "a converted tensor fills its shape");
      });
  }
}
