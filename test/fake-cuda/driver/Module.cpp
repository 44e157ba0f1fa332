/// Loading the NVRTC stand-in's cubins, and launching their kernels.

#include "lib/support/Files.h"
#include "lib/support/Shape.h"
#include "lib/support/SharedLibrary.h"
#include "test/fake-cuda/Image.h"
#include "test/fake-cuda/driver/Grid.h"
#include "test/fake-cuda/driver/Settings.h"
#include "test/fake-cuda/driver/Stream.h"

#include "f8c/Error.h"

#include <cstring>

using namespace f8c::fake;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names them.
struct CUmod_st {
  CUmod_st(const Context &context, std::string_view code) : context(context), file(code) {}

  const Context &context;
  f8c::MemoryFile file;
  f8c::SharedLibrary library{file.path(), "a module"};
  const Segments &segments = *library.get<const Segments>("fakeSegments");
};
struct CUfunc_st {
  std::weak_ptr<CUmod_st> module;
  std::string name;
  const Kernel &kernel;
  int maxDynamicSharedBytes = 48 << 10;
};
// NOLINTEND(readability-identifier-naming)

namespace {

Image headOf(const char *image, const Context &context) {
  require(std::strncmp(image, "\177ELF", 4) != 0, CUDA_ERROR_NO_BINARY_FOR_GPU,
          "a stand-in cannot run a real cubin");
  require(std::strncmp(image, Image::expectedMagic.data(), Image::expectedMagic.size()) == 0,
          CUDA_ERROR_INVALID_IMAGE, "it is not a cubin");
  Image head;
  std::memcpy(&head, image, sizeof head);
  const int later = context.capability - head.capability;
  require(head.capability / 10 == context.capability / 10 &&
              (head.isSpecific ? later == 0 : later >= 0),
          CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin for sm_{} does not run on sm_{}", head.capability,
          context.capability);
  return head;
}

void keepSource(std::string_view source) {
  const std::filesystem::path folder = Settings::get().sources;
  if (folder.empty())
    return;
  std::filesystem::create_directories(folder);
  f8c::writeFile(folder / fmt::format("{:016x}.cu", std::hash<std::string_view>()(source)),
                 {source});
}

std::shared_ptr<CUfunc_st> findFunction(CUfunction handle) {
  const std::shared_ptr<CUfunc_st> &function = Handles<CUfunc_st>::find(handle);
  const std::shared_ptr<CUmod_st> module = function->module.lock();
  require(module && &module->context == &currentContext(), CUDA_ERROR_INVALID_HANDLE,
          "the module of {} is not loaded in the current context", function->name);
  return function;
}

void checkLimits(const CUfunc_st &function, Index3 grid, Index3 block, unsigned sharedBytes) {
  auto isWithin = [](Index3 size, Index3 limit) {
    return size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
  };
  require(isWithin(grid, {INT32_MAX, 65535, 65535}), CUDA_ERROR_INVALID_VALUE,
          "a grid cannot be {} x {} x {}", grid.x, grid.y, grid.z);
  require(grid.x % function.kernel.clusterBlocks == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE,
          "{} blocks of {} are not whole clusters of {}", grid.x, function.name,
          function.kernel.clusterBlocks);
  require(isWithin(block, {1024, 1024, 64}) &&
              block.x * block.y * block.z <= function.kernel.maxThreads,
          CUDA_ERROR_INVALID_VALUE, "a block of {} cannot be {} x {} x {}", function.name, block.x,
          block.y, block.z);
  require(std::cmp_less_equal(sharedBytes, function.maxDynamicSharedBytes),
          CUDA_ERROR_INVALID_VALUE, "{} has not opted in to {} bytes of shared memory",
          function.name, sharedBytes);
}

std::vector<char> copyArguments(const Kernel &kernel, void **arguments) {
  std::vector<char> copy;
  for (const Size *bytes = kernel.argumentBytes; *bytes != 0; ++bytes, ++arguments) {
    require(arguments && *arguments, CUDA_ERROR_INVALID_VALUE, "an argument is missing");
    const auto *first = static_cast<const char *>(*arguments);
    copy.insert(copy.end(), first, first + *bytes);
    copy.resize(f8c::roundUp(std::ssize(copy), argumentSlot));
  }
  return copy;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return call(__func__, [&] {
    const Image head = headOf(static_cast<const char *>(image), currentContext());
    const char *code = static_cast<const char *>(image) + sizeof head;
    *module = Handles<CUmod_st>::add(
        std::make_shared<CUmod_st>(currentContext(), std::string_view(code, head.codeBytes)));
    keepSource({code + head.codeBytes, head.sourceBytes});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] {
    currentContext();
    Handles<CUmod_st>::remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
  return call(__func__, [&] {
    currentContext();
    const std::shared_ptr<CUmod_st> &module = Handles<CUmod_st>::find(handle);
    try {
      const Kernel &kernel = *module->library.get<const Kernel>(std::string("fakeKernel_") + name);
      *function = Handles<CUfunc_st>::add(std::make_shared<CUfunc_st>(module, name, kernel));
    } catch (const f8c::Error &) {
      refuse(CUDA_ERROR_NOT_FOUND, "the module has no extern \"C\" kernel {}", name);
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED,
            "attribute {} is not modelled", static_cast<int>(attribute));
    require(value >= 0 && value <= currentContext().maxSharedBytes(), CUDA_ERROR_INVALID_VALUE,
            "a block cannot have {} bytes of shared memory", value);
    findFunction(function)->maxDynamicSharedBytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void **arguments, void **extra) {
  return call(__func__, [&] {
    const std::shared_ptr<CUfunc_st> function = findFunction(handle);
    const Index3 grid{gridX, gridY, gridZ}, block{blockX, blockY, blockZ};
    enterCall(function->name);
    checkLimits(*function, grid, block, sharedBytes);
    require(!extra, CUDA_ERROR_NOT_SUPPORTED, "packed arguments are not modelled");
    findStream(stream).enqueue([=, copy = copyArguments(function->kernel, arguments)] {
      const std::shared_ptr<CUmod_st> module = function->module.lock();
      require(module != nullptr, CUDA_ERROR_LAUNCH_FAILED, "{} was unloaded before it ran",
              function->name);
      runGrid({function->name, function->kernel, module->segments, grid, block, copy,
               module->context.device});
    });
  });
}
