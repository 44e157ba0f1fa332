add_library(f8c_runtime STATIC
  hal/Communicator.cpp hal/Device.cpp hal/GroupedSteps.cpp hal/HostEnds.cpp hal/StepRunner.cpp
  hal/Trace.cpp
  alias/Borrows.cpp alias/Disjoint.cpp alias/GradientTracker.cpp alias/Overlap.cpp
  schedule/Arena.cpp schedule/CostModel.cpp schedule/DependencyGraph.cpp schedule/GreedyRemat.cpp
  schedule/ParetoFrontier.cpp schedule/RematPlan.cpp schedule/Schedule.cpp schedule/Scheduler.cpp
  schedule/Search.cpp schedule/Sizes.cpp
  alloc/BudgetedAllocator.cpp alloc/Pool.cpp alloc/StreamFences.cpp
  scaling/ScalingStore.cpp
  exec/Executable.cpp exec/Invocation.cpp exec/PortChecker.cpp
  memory/CastStorage.cpp memory/ContextMemory.cpp memory/LayerMemory.cpp memory/MemoryPlanner.cpp
  memory/ReplanReservations.cpp memory/Reservation.cpp memory/WeightCastCache.cpp
  fsdp/GatherHalves.cpp fsdp/GatherPlan.cpp fsdp/GradientReducer.cpp fsdp/Prefetcher.cpp
  fsdp/ShardedPlan.cpp fsdp/ShardedWeight.cpp fsdp/Sharding.cpp
  report/DryRun.cpp report/NumericsObserver.cpp report/Report.cpp report/StepAnalysis.cpp
  api/CallersMemory.cpp api/Context.cpp api/ContextImpl.cpp api/FindOverflow.cpp api/FitBudget.cpp
  api/Function.cpp api/FunctionState.cpp api/Graph.cpp api/Layer.cpp api/LayerCalls.cpp
  api/CudaModule.cpp api/SafetensorsReader.cpp api/SafetensorsWriter.cpp
  api/ReportRecorder.cpp api/ShardCaster.cpp api/Tape.cpp api/Tensor.cpp api/WeightCaster.cpp)
target_link_libraries(f8c_runtime PUBLIC f8c_lib PRIVATE f8c_options fmt::fmt)
f8c_unite(f8c_runtime hal hal/cuda hal/nccl alias schedule alloc exec memory fsdp report api)

if(F8C_CPU)
  # oneDNN's own package file asks for OpenCL's headers, which the CPU engine does not need.
  find_library(F8C_DNNL dnnl REQUIRED)
  find_path(F8C_DNNL_INCLUDE oneapi/dnnl/dnnl_version.h REQUIRED)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_sources(f8c_runtime PRIVATE
    hal/cpu/BuiltinKernels.cpp hal/cpu/CpuBackend.cpp hal/cpu/Finish.cpp hal/cpu/Gemm.cpp
    hal/cpu/Matmul.cpp hal/cpu/Norm.cpp hal/cpu/Routing.cpp hal/cpu/TeamPolicy.cpp hal/cpu/Widen.cpp)
  set_source_files_properties(
    hal/cpu/BuiltinKernels.cpp hal/cpu/Finish.cpp hal/cpu/Matmul.cpp hal/cpu/Norm.cpp
    hal/cpu/Widen.cpp PROPERTIES COMPILE_OPTIONS -O3)
  # GCC 12 reports this inside its own AVX-512 intrinsics.
  set_property(SOURCE hal/cpu/Widen.cpp APPEND PROPERTY
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # Without the flag, ccache shares the other objects with a build that has no CPU.
  file(GLOB threaded hal/cpu/*.cpp)
  set_source_files_properties(${threaded} PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
  target_link_libraries(f8c_runtime PRIVATE ${F8C_DNNL} $<LINK_ONLY:OpenMP::OpenMP_CXX>)
endif()

if(F8C_CUDA)
  f8c_embed(hal/cuda/CoreKernels.inc
    runtime/hal/cuda/AppendAmaxes.cuh runtime/hal/cuda/Copy.cuh runtime/hal/cuda/GemmPasses.cuh)
  f8c_embed(hal/cuda/BuiltinKernels.inc
    runtime/hal/cuda/BuiltinKernels.cuh runtime/hal/cuda/Norm.cuh runtime/hal/cuda/Routing.cuh)
  target_sources(f8c_runtime PRIVATE
    hal/cuda/BuiltinKernels.cpp hal/cuda/Capture.cpp hal/cuda/Copy.cpp hal/cuda/CudaBackend.cpp
    hal/cuda/Driver.cpp hal/cuda/EventClock.cpp hal/cuda/EventFence.cpp hal/cuda/ExactGemm.cpp
    hal/cuda/GemmCheck.cpp hal/cuda/GemmPasses.cpp hal/cuda/Gpu.cpp hal/cuda/KnownDefects.cpp
    hal/cuda/Matmul.cpp hal/cuda/PresetGemms.cpp hal/cuda/Router.cpp)
  target_link_libraries(f8c_runtime PRIVATE CUDA::toolkit)
endif()

if(F8C_NCCL)
  f8c_embed(hal/nccl/CollectiveGuard.inc runtime/hal/nccl/CollectiveGuard.cuh)
  target_sources(f8c_runtime PRIVATE
    hal/nccl/CollectiveGuard.cpp hal/nccl/NcclComm.cpp hal/nccl/NcclCommunicator.cpp)
  target_include_directories(f8c_runtime SYSTEM PRIVATE ${F8C_NCCL_INCLUDE})
endif()

# It is apart so that a program on one device links no MPI.
if(F8C_MPI)
  add_library(f8c_mpi STATIC hal/mpi/MpiCommunicator.cpp hal/mpi/Peers.cpp)
  target_link_libraries(f8c_mpi PUBLIC f8c_runtime MPI::MPI_CXX PRIVATE f8c_options fmt::fmt)
endif()
