file(GLOB command_sources CONFIGURE_DEPENDS command/*.cpp)
flopwatch_add_program(flopwatch_command ${command_sources})
target_link_libraries(flopwatch_command PRIVATE CLI11::CLI11)
set_source_files_properties(command/main.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS FLOPWATCH_VERSION="${PROJECT_VERSION}")

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(flopwatch_command PROPERTIES
  OUTPUT_NAME flopwatch
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}"
  INSTALL_RPATH "$ORIGIN/${bin_to_lib};${FLOPWATCH_TORCH_ROOT}/lib")
install(TARGETS flopwatch_command)
