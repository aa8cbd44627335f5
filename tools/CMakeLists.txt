# All but the entry points is in libraries, so that the tests can run it on a simulated GPU.
function(flopwatch_add_tool_library library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(main|torch_commands).cpp$")
  add_library(${library} STATIC ${sources})
  flopwatch_use_models(${library})
endfunction()

flopwatch_add_tool_library(flopwatch_gpu_checks gpu_check)
flopwatch_add_program(flopwatch_gpu_check gpu_check/main.cpp)
target_link_libraries(flopwatch_gpu_check PRIVATE flopwatch_gpu_checks)

flopwatch_add_tool_library(flopwatch_commands command)
add_library(flopwatch_torch_commands MODULE command/torch_commands.cpp)
target_link_libraries(flopwatch_torch_commands PRIVATE flopwatch_commands flopwatch_models)
set_target_properties(flopwatch_torch_commands PROPERTIES INSTALL_RPATH "$ORIGIN;${FLOPWATCH_TORCH_ROOT}/lib")

add_executable(flopwatch_command command/main.cpp)
target_link_libraries(flopwatch_command PRIVATE flopwatch_reports CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_definitions(
  flopwatch_command PRIVATE FLOPWATCH_VERSION="${PROJECT_VERSION}"
                            FLOPWATCH_TORCH_COMMANDS="$<TARGET_FILE_NAME:flopwatch_torch_commands>")
add_dependencies(flopwatch_command flopwatch_torch_commands)
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(flopwatch_command PROPERTIES
  OUTPUT_NAME flopwatch
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}"
  BUILD_RPATH "${CMAKE_CURRENT_BINARY_DIR}"
  INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS flopwatch_command flopwatch_torch_commands LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

# It needs only the headers of the reports.
add_executable(flopwatch_describe_files describe_files.cpp)
target_include_directories(flopwatch_describe_files PRIVATE "${PROJECT_SOURCE_DIR}" ../reports/include)
target_link_libraries(flopwatch_describe_files PRIVATE absl::int128 absl::strings nlohmann_json::nlohmann_json)
