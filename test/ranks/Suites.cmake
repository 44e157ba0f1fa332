# The sharding suite, as five processes that may share fewer processors.

add_executable(f8c-rank-tests
  ranks/GatherTest.cpp ranks/LifeTest.cpp ranks/MismatchTest.cpp ranks/Net.cpp ranks/Team.cpp ranks/TrafficTest.cpp
  ranks/TrainTest.cpp ranks/FreshnessTest.cpp ranks/TensorParallelTest.cpp)
target_link_libraries(f8c-rank-tests PRIVATE
  f8c_test_support f8c_mpi $<TARGET_NAME_IF_EXISTS:CUDA::toolkit>)
f8c_unite(f8c-rank-tests ranks)

# Open MPI leaks, from modules that it has unloaded by the time that a sanitizer looks.
set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none -x OMP_NUM_THREADS=1
  -x LSAN_OPTIONS=detect_leaks=0)
set(rank_tests ${mpirun} -n 5 $<TARGET_FILE:f8c-rank-tests>)

if(F8C_CPU)
  add_test(NAME cpu.ranks COMMAND env ${environment} F8C_TEST_DEVICE=cpu ${rank_tests} --gtest_brief=1)
endif()

if(F8C_NCCL)
  target_sources(f8c-rank-tests PRIVATE ranks/NcclTest.cpp)
  target_include_directories(f8c-rank-tests SYSTEM PRIVATE ${F8C_NCCL_INCLUDE})
  # The stand-ins are slow, so they take one recipe of each kind. The architecture matters only to the
  # order of a grid of scales, and to the bits of a sum.
  set(soak Train.Float8FollowsBF16)
  f8c_test_on_stand_ins(ranks sm_90 PROGRAM ${rank_tests} COST 300
    SKIP ${soak} *Unfused* */tensorwise */static */two_histories */tall_blocks */mxfp8 */none *gw_hp)
  f8c_test_on_stand_ins(ranks-training sm_90 FULL PROGRAM ${rank_tests} ONLY ${soak})
  f8c_test_on_stand_ins(ranks sm_100 FULL PROGRAM ${rank_tests}
    ONLY Gather*/mxfp8 Gather*/blockwise Gather*/rowwise TrainInF32.* SKIP *Unfused*)
endif()
