# These only wait for the device, so optimizing them more would just slow the build.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_executable(time-vs-memory TimeVsMemory.cpp)
target_link_libraries(time-vs-memory PRIVATE f8c_cli)

add_executable(loss-head LossHead.cpp)
target_link_libraries(loss-head PRIVATE f8c_cli)

add_executable(long-run LongRun.cpp)
target_link_libraries(long-run PRIVATE f8c_cli)

if(F8C_MPI)
  add_executable(sharded-step ShardedStep.cpp)
  target_link_libraries(sharded-step PRIVATE f8c_cli f8c_mpi)
endif()
