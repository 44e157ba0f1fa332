add_executable(step-vs-gemms StepVsGemms.cpp)
target_link_libraries(step-vs-gemms PRIVATE f8c_cli ${F8C_DNNL})
