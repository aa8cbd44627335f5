file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
flopwatch_add_program(flopwatch_tests ${test_sources})
target_link_libraries(flopwatch_tests PRIVATE GTest::gtest_main nlohmann_json::nlohmann_json)

# A process for each file's suite, not for each test: loading LibTorch takes a second.
foreach(source ${test_sources})
  file(STRINGS "${source}" tests REGEX "^TEST\\(")
  list(TRANSFORM tests REPLACE "^TEST\\(([A-Za-z]+),.*" "\\1")
  list(REMOVE_DUPLICATES tests)
  foreach(suite ${tests})
    add_test(NAME ${suite} COMMAND flopwatch_tests --gtest_filter=${suite}.*)
    # LibTorch keeps some allocations until the process ends.
    set_tests_properties(${suite} PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
endforeach()

if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME Command COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/command.sh" $<TARGET_FILE:flopwatch_command>)
  add_test(NAME Install COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install.sh" "${PROJECT_BINARY_DIR}"
                                "${PROJECT_SOURCE_DIR}/examples" "${CMAKE_COMMAND}")
endif()
