# Each program is a library and a main.cpp, so that the tests can run it on a simulated GPU.
function(flopwatch_add_tool program library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main.cpp$")
  add_library(${library} STATIC ${sources})
  flopwatch_use_models(${library})
  flopwatch_add_program(${program} ${folder}/main.cpp)
  target_link_libraries(${program} PRIVATE ${library})
endfunction()

flopwatch_add_tool(flopwatch_gpu_check flopwatch_gpu_checks gpu_check)
flopwatch_add_tool(flopwatch_command flopwatch_commands command)
target_link_libraries(flopwatch_command PRIVATE CLI11::CLI11)
set_source_files_properties(command/main.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS FLOPWATCH_VERSION="${PROJECT_VERSION}")

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(flopwatch_command PROPERTIES
  OUTPUT_NAME flopwatch
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}"
  INSTALL_RPATH "$ORIGIN/${bin_to_lib};${FLOPWATCH_TORCH_ROOT}/lib")
install(TARGETS flopwatch_command)
