add_library(f8c_runtime STATIC
  Bindings.cpp Context.cpp Device.cpp Executor.cpp Function.cpp FunctionState.cpp Graph.cpp
  Histories.cpp Inspector.cpp Layer.cpp LayerCalls.cpp Overflow.cpp PortChecker.cpp Report.cpp
  ScalingState.cpp StateFile.cpp SharedState.cpp Tape.cpp Tensor.cpp hal/Trace.cpp
  alias/Borrows.cpp alias/GradientTracker.cpp alias/Overlap.cpp
  memory/Budget.cpp memory/HeldValues.cpp memory/LayerMemory.cpp memory/Ledger.cpp memory/Pool.cpp
  memory/Reservation.cpp memory/Settle.cpp memory/SharedValues.cpp memory/StreamFences.cpp
  schedule/Arena.cpp schedule/Costs.cpp schedule/Curve.cpp schedule/Flow.cpp schedule/Forecast.cpp
  schedule/Order.cpp schedule/Schedule.cpp schedule/Scheduler.cpp schedule/Search.cpp
  schedule/Shedding.cpp schedule/Sizes.cpp
  shard/Gather.cpp shard/Gatherer.cpp shard/Reducer.cpp shard/ShardedPlan.cpp shard/Sharding.cpp
  hal/Transport.cpp shard/Weights.cpp)
target_link_libraries(f8c_runtime PUBLIC f8c_lib PRIVATE f8c_options fmt::fmt)
f8c_unite(f8c_runtime . alias memory schedule shard hal hal/cuda hal/nccl)

if(F8C_CPU)
  # oneDNN's own package file asks for OpenCL's headers, which the CPU engine does not need.
  find_library(F8C_DNNL dnnl REQUIRED)
  find_path(F8C_DNNL_INCLUDE oneapi/dnnl/dnnl_version.h REQUIRED)
  file(STRINGS ${F8C_DNNL_INCLUDE}/oneapi/dnnl/dnnl_version.h dnnl_major
    REGEX "define DNNL_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" dnnl_major "${dnnl_major}")
  if(NOT dnnl_major EQUAL 2)
    message(FATAL_ERROR "f8c's CPU device needs oneDNN 2, but ${F8C_DNNL_INCLUDE} has oneDNN "
      "${dnnl_major}. Install oneDNN 2, or configure with -DF8C_CPU=OFF.")
  endif()
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_sources(f8c_runtime PRIVATE
    hal/cpu/CpuBackend.cpp hal/cpu/Finish.cpp hal/cpu/Gemm.cpp hal/cpu/JobKernels.cpp hal/cpu/Matmul.cpp
    hal/cpu/TeamPolicy.cpp hal/cpu/Widen.cpp)
  set_source_files_properties(hal/cpu/Finish.cpp hal/cpu/JobKernels.cpp hal/cpu/Matmul.cpp hal/cpu/Widen.cpp
    PROPERTIES COMPILE_OPTIONS -O3)
  # GCC 12 reports this inside its own AVX-512 intrinsics.
  set_property(SOURCE hal/cpu/Widen.cpp APPEND PROPERTY
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # Without the flag, ccache shares the other objects with a build that has no CPU.
  file(GLOB threaded hal/cpu/*.cpp)
  set_source_files_properties(${threaded} PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
  target_link_libraries(f8c_runtime PRIVATE ${F8C_DNNL} $<LINK_ONLY:OpenMP::OpenMP_CXX>)
endif()

if(F8C_CUDA)
  f8c_embed(hal/cuda/Support.inc
    runtime/hal/cuda/Support.cuh runtime/hal/cuda/Copy.cuh runtime/hal/cuda/GemmPasses.cuh)
  f8c_embed(hal/cuda/JobKernels.inc runtime/hal/cuda/JobKernels.cuh)
  target_sources(f8c_runtime PRIVATE
    hal/cuda/Capture.cpp hal/cuda/Copy.cpp hal/cuda/CudaBackend.cpp hal/cuda/Driver.cpp hal/cuda/EventClock.cpp
    hal/cuda/EventFence.cpp hal/cuda/ExactGemm.cpp hal/cuda/Gemm.cpp hal/cuda/GemmCheck.cpp hal/cuda/GemmPasses.cpp
    hal/cuda/Gpu.cpp hal/cuda/JobKernels.cpp hal/cuda/KnownDefects.cpp hal/cuda/Matmul.cpp hal/cuda/PresetGemms.cpp
    hal/cuda/Support.cpp)
  target_link_libraries(f8c_runtime PRIVATE CUDA::toolkit)
endif()

if(F8C_NCCL)
  f8c_embed(hal/nccl/CollectiveGuard.inc runtime/hal/nccl/CollectiveGuard.cuh)
  target_sources(f8c_runtime PRIVATE
    hal/nccl/CollectiveGuard.cpp hal/nccl/Communicator.cpp hal/nccl/NcclTransport.cpp)
  target_include_directories(f8c_runtime SYSTEM PRIVATE ${F8C_NCCL_INCLUDE})
endif()

# It is apart so that a program on one device links no MPI.
if(F8C_MPI)
  add_library(f8c_mpi STATIC hal/mpi/MpiTransport.cpp hal/mpi/Peers.cpp)
  target_link_libraries(f8c_mpi PUBLIC f8c_runtime MPI::MPI_CXX PRIVATE f8c_options fmt::fmt)
endif()
