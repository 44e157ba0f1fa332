#pragma once

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

/// One half of Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research): "train" or "t10k".
struct FashionMnist {
  static constexpr std::int64_t pixelCount = 784, classCount = 10;

  FashionMnist(const std::filesystem::path &folder, const std::string &half)
      : pixels(read(folder / (half + "-images-idx3-ubyte.gz"), 16)),
        labels(read(folder / (half + "-labels-idx1-ubyte.gz"), 8)) {
    if (labels.empty() || pixels.size() != labels.size() * pixelCount ||
        std::ranges::max(labels) >= classCount)
      throw std::runtime_error("the images and labels in " + folder.string() + " do not match");
  }

  std::int64_t size() const { return std::ssize(labels); }

  std::vector<std::uint8_t> pixels, labels;

private:
  static std::vector<std::uint8_t> read(const std::filesystem::path &path, long headerBytes) {
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
    std::vector<std::uint8_t> bytes(64 << 20);
    const int count = file && gzseek(file.get(), headerBytes, SEEK_SET) == headerBytes
                          ? gzread(file.get(), bytes.data(), bytes.size())
                          : -1;
    if (count < 0)
      throw std::runtime_error("cannot read " + path.string() +
                               "; install dataset-fashion-mnist, or give its folder with --data");
    return {bytes.begin(), bytes.begin() + count};
  }
};
