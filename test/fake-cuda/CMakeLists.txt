# The stand-ins have the names of the real libraries, in a folder of their own for the loader.
find_package(Boost REQUIRED CONFIG COMPONENTS context)
set(F8C_FAKE_CUDA ${PROJECT_BINARY_DIR}/fake-cuda)
set(F8C_FAKE_CUDA ${F8C_FAKE_CUDA} PARENT_SCOPE)

# The libraries of the toolkit answer to the names of both CUDA 12 and 13, so that no search gets
# past them to a real one.
function(f8c_stand_in name version)
  add_library(fake_${name} SHARED ${ARGN})
  set_target_properties(fake_${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY ${F8C_FAKE_CUDA})
  target_link_libraries(fake_${name} PRIVATE f8c_lib f8c_options fmt::fmt CUDA::toolkit)
  target_link_options(fake_${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
  f8c_unite(fake_${name} cublaslt driver nccl nvrtc)
  # They check each access themselves, and a sanitizer in them would be several times as slow.
  target_compile_options(fake_${name} PRIVATE -O1 -fno-semantic-interposition -fno-sanitize=all)
  if(version GREATER_EQUAL 12)
    math(EXPR other "12 + 13 - ${version}")
    add_custom_command(TARGET fake_${name} POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
      lib${name}.so.${version} ${F8C_FAKE_CUDA}/lib${name}.so.${other})
  endif()
endfunction()

f8c_stand_in(cuda 1
  driver/AddressSpace.cpp driver/Calls.cpp driver/Capture.cpp driver/Context.cpp driver/Event.cpp
  driver/Formats.cpp driver/Grid.cpp driver/Hooks.cpp driver/Lookup.cpp driver/Memory.cpp
  driver/Module.cpp driver/Settings.cpp driver/SharedMemory.cpp driver/Stream.cpp)
target_link_libraries(fake_cuda PRIVATE Boost::context)

f8c_stand_in(cublasLt ${CUDAToolkit_VERSION_MAJOR}
  cublaslt/Descriptors.cpp cublaslt/Matmul.cpp cublaslt/Multiply.cpp cublaslt/Problem.cpp
  cublaslt/Product.cpp cublaslt/TensorCore.cpp)
target_link_libraries(fake_cublasLt PRIVATE fake_cuda)
set_source_files_properties(cublaslt/Product.cpp cublaslt/TensorCore.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math")

f8c_stand_in(nccl 2
  nccl/Channel.cpp nccl/Collective.cpp nccl/Communicator.cpp nccl/Enqueue.cpp nccl/Errors.cpp
  nccl/Lifetime.cpp)
target_link_libraries(fake_nccl PRIVATE fake_cuda rt)
# Its threads may outlive a dlclose.
target_link_options(fake_nccl PRIVATE LINKER:-z,nodelete)

set(device test/fake-cuda/device)
f8c_embed(Prelude.inc ${device}/Intrinsics.cuh ${device}/Exports.cuh)
f8c_stand_in(nvrtc ${CUDAToolkit_VERSION_MAJOR}
  nvrtc/HostCompiler.cpp nvrtc/Includes.cpp nvrtc/Nvrtc.cpp)
target_link_libraries(fake_nvrtc PRIVATE fake_cuda)
target_compile_definitions(fake_nvrtc PRIVATE
  FAKE_HOST_COMPILER="${CMAKE_CXX_COMPILER}" FAKE_DRIVER="$<TARGET_FILE:fake_cuda>")

set_source_files_properties(
  driver/Formats.cpp driver/Grid.cpp driver/SharedMemory.cpp nccl/Collective.cpp
  PROPERTIES COMPILE_OPTIONS -O3)

add_custom_target(fake-cuda DEPENDS fake_cuda fake_cublasLt fake_nccl fake_nvrtc)

add_executable(cuda-contract-tests
  tests/CaptureTest.cpp tests/DriverTest.cpp tests/GemmTest.cpp tests/KernelTest.cpp
  tests/StrictnessTest.cpp)
target_link_libraries(cuda-contract-tests PRIVATE fake_cuda fake_cublasLt)

add_executable(cuda-likeness-tests tests/LikenessTest.cpp)
target_compile_definitions(cuda-likeness-tests PRIVATE
  REAL_CUBLASLT="${CUDA_cublasLt_LIBRARY}" FAKE_CUBLASLT="$<TARGET_FILE:fake_cublasLt>"
  REAL_NVRTC="${CUDA_nvrtc_LIBRARY}" FAKE_NVRTC="$<TARGET_FILE:fake_nvrtc>")
gtest_discover_tests(cuda-likeness-tests DISCOVERY_MODE PRE_TEST)

add_executable(fake-nccl-tests tests/NcclFailureTest.cpp tests/NcclTest.cpp)
target_link_libraries(fake-nccl-tests PRIVATE fake_cuda fake_nccl)
add_test(NAME cuda.fake-nccl
  COMMAND env ${environment} LD_LIBRARY_PATH=${F8C_FAKE_CUDA} $<TARGET_FILE:fake-nccl-tests>
          --gtest_brief=1)

foreach(tests cuda-contract-tests cuda-likeness-tests fake-nccl-tests)
  target_link_libraries(${tests} PRIVATE
    f8c_lib f8c_options f8c_strict_filter fmt::fmt GTest::gmock_main CUDA::toolkit)
  target_compile_options(${tests} PRIVATE -O1)
  add_dependencies(${tests} fake-cuda)
  f8c_unite(${tests} tests)
endforeach()

add_executable(cublaslt-multiply tests/MultiplyMain.cpp)
target_link_libraries(cublaslt-multiply PRIVATE fake_cuda fake_cublasLt f8c_options CUDA::toolkit)
if(F8C_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME cuda.tensor-cores WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND env ${environment} F8C_MULTIPLY=$<TARGET_FILE:cublaslt-multiply>
            F8C_FAKE_CUDA=${F8C_FAKE_CUDA}
            ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/tests/test_tensor_cores.py)
endif()
