# This program does not link LibTorch, which shows that attribution and the marking of steps
# need none.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../../hooks/ownership/*.cpp ../../hooks/tape/*.cpp)
add_executable(flopwatch_tape_tests ${sources} ../../hooks/modules/module_tree.cpp
                                    ../../profiler/marking/pass_judge.cpp ../../profiler/marking/step_marker.cpp)
target_include_directories(flopwatch_tape_tests PRIVATE "${PROJECT_SOURCE_DIR}" ../../hooks/include)
target_compile_options(flopwatch_tape_tests PRIVATE -O1)
target_link_libraries(flopwatch_tape_tests PRIVATE GTest::gtest_main absl::btree absl::flat_hash_map
                                                   absl::flat_hash_set absl::inlined_vector absl::strings)
set_target_properties(flopwatch_tape_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
flopwatch_add_suites(flopwatch_tape_tests)
