add_executable(step-vs-gemms StepVsGemms.cpp)
target_link_libraries(step-vs-gemms PRIVATE f8c_cli ${F8C_DNNL})

add_executable(time-vs-memory TimeVsMemory.cpp)
target_link_libraries(time-vs-memory PRIVATE f8c_cli)
