add_library(f8c_runtime STATIC
  Bindings.cpp Context.cpp Device.cpp Executor.cpp Graph.cpp Histories.cpp Inspector.cpp Layer.cpp
  LayerCalls.cpp Report.cpp ScalingState.cpp Tape.cpp Tensor.cpp
  memory/Budget.cpp memory/LayerMemory.cpp memory/Ledger.cpp memory/Pool.cpp memory/Reservation.cpp
  memory/Settle.cpp memory/SharedValues.cpp
  schedule/Arena.cpp schedule/Costs.cpp schedule/Curve.cpp schedule/Flow.cpp schedule/Forecast.cpp
  schedule/Order.cpp schedule/Schedule.cpp schedule/Scheduler.cpp schedule/Search.cpp
  schedule/Shedding.cpp schedule/Sizes.cpp)
add_library(f8c::runtime ALIAS f8c_runtime)
target_link_libraries(f8c_runtime PUBLIC f8c_lib PRIVATE f8c_options fmt::fmt)

if(F8C_CPU)
  # oneDNN's own package file asks for OpenCL's headers, which the CPU engine does not need.
  find_library(F8C_DNNL dnnl REQUIRED)
  find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)
  target_sources(f8c_runtime PRIVATE cpu/CpuBackend.cpp cpu/Gemm.cpp)
  target_link_libraries(f8c_runtime PRIVATE ${F8C_DNNL} OpenMP::OpenMP_CXX)
endif()

if(F8C_CUDA)
  f8c_embed(cuda/Support.inc History.h cuda/Support.cuh)
  target_sources(f8c_runtime PRIVATE
    cuda/Capture.cpp cuda/CudaBackend.cpp cuda/Driver.cpp cuda/Gemm.cpp cuda/Gpu.cpp
    cuda/Support.cpp)
  target_link_libraries(f8c_runtime PRIVATE CUDA::toolkit)
endif()
