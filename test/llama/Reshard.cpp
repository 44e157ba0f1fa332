/// usage: reshard FROM TO BYTES. Copies an f32 checkpoint into shards of that size.

#include "f8c/Safetensors.h"

#include <cstdio>

int main(int argc, char **argv) try {
  if (argc != 4)
    return 2;
  const f8c::SafetensorsReader reader(argv[1]);
  f8c::SafetensorsWriter writer;
  for (const std::string &name : reader.names()) {
    const f8c::Shape shape = reader.infoOf(name).shape;
    writer.add(name, f8c::DType::F32, shape, reader.read(name, f8c::DType::F32, shape));
  }
  writer.saveFolder(argv[2], {.shardBytes = std::stoul(argv[3])});
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
