add_library(f8c_runtime STATIC
  Bindings.cpp Context.cpp Device.cpp Executor.cpp Function.cpp FunctionState.cpp Graph.cpp
  Histories.cpp Inspector.cpp Layer.cpp LayerCalls.cpp Overflow.cpp PortChecker.cpp Report.cpp
  ScalingState.cpp StateFile.cpp SharedState.cpp Tape.cpp Tensor.cpp Trace.cpp
  alias/Borrows.cpp alias/GradientTracker.cpp alias/Overlap.cpp
  memory/Budget.cpp memory/HeldValues.cpp memory/LayerMemory.cpp memory/Ledger.cpp memory/Pool.cpp
  memory/Reservation.cpp memory/Settle.cpp memory/SharedValues.cpp memory/StreamFences.cpp
  schedule/Arena.cpp schedule/Costs.cpp schedule/Curve.cpp schedule/Flow.cpp schedule/Forecast.cpp
  schedule/Order.cpp schedule/Schedule.cpp schedule/Scheduler.cpp schedule/Search.cpp
  schedule/Shedding.cpp schedule/Sizes.cpp
  shard/Gather.cpp shard/Gatherer.cpp shard/Reducer.cpp shard/ShardedPlan.cpp shard/Sharding.cpp
  shard/Transport.cpp shard/Weights.cpp)
target_link_libraries(f8c_runtime PUBLIC f8c_lib PRIVATE f8c_options fmt::fmt)
f8c_unite(f8c_runtime . alias memory schedule shard cuda)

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
    cpu/CpuBackend.cpp cpu/Finish.cpp cpu/Gemm.cpp cpu/JobKernels.cpp cpu/Matmul.cpp
    cpu/TeamPolicy.cpp cpu/Widen.cpp)
  set_source_files_properties(cpu/Finish.cpp cpu/JobKernels.cpp cpu/Matmul.cpp cpu/Widen.cpp
    PROPERTIES COMPILE_OPTIONS -O3)
  # GCC 12 reports this inside its own AVX-512 intrinsics.
  set_property(SOURCE cpu/Widen.cpp APPEND PROPERTY
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # Without the flag, ccache shares the other objects with a build that has no CPU.
  file(GLOB threaded cpu/*.cpp)
  set_source_files_properties(${threaded} PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
  target_link_libraries(f8c_runtime PRIVATE ${F8C_DNNL} $<LINK_ONLY:OpenMP::OpenMP_CXX>)
endif()

if(F8C_CUDA)
  f8c_embed(cuda/Support.inc History.h cuda/Support.cuh cuda/Copy.cuh cuda/GemmPasses.cuh)
  f8c_embed(cuda/JobKernels.inc History.h Jobs.h cuda/JobKernels.cuh)
  target_sources(f8c_runtime PRIVATE
    cuda/Capture.cpp cuda/Copy.cpp cuda/CudaBackend.cpp cuda/Driver.cpp cuda/EventClock.cpp
    cuda/EventFence.cpp cuda/ExactGemm.cpp cuda/Gemm.cpp cuda/GemmCheck.cpp cuda/GemmPasses.cpp
    cuda/Gpu.cpp cuda/JobKernels.cpp cuda/KnownDefects.cpp cuda/Matmul.cpp cuda/PresetGemms.cpp
    cuda/Support.cpp)
  target_link_libraries(f8c_runtime PRIVATE CUDA::toolkit)
endif()

if(F8C_NCCL)
  f8c_embed(cuda/CollectiveGuard.inc cuda/GuardState.h cuda/CollectiveGuard.cuh)
  target_sources(f8c_runtime PRIVATE
    cuda/CollectiveGuard.cpp cuda/Communicator.cpp cuda/NcclTransport.cpp)
  target_include_directories(f8c_runtime SYSTEM PRIVATE ${F8C_NCCL_INCLUDE})
endif()

# It is apart so that a program on one device links no MPI.
if(F8C_MPI)
  add_library(f8c_mpi STATIC mpi/MpiTransport.cpp mpi/Peers.cpp)
  target_link_libraries(f8c_mpi PUBLIC f8c_runtime MPI::MPI_CXX PRIVATE f8c_options fmt::fmt)
endif()
