# Finds everything but LibTorch, and names all that is missing in one message.

if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()

set(missing_debian "")
set(missing_conda "")
macro(flopwatch_require package debian conda)
  find_package(${package} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    string(APPEND missing_debian " ${debian}")
    string(APPEND missing_conda " ${conda}")
  endif()
endmacro()

find_package(Threads REQUIRED)
flopwatch_require(absl libabsl-dev libabseil)
flopwatch_require(nlohmann_json nlohmann-json3-dev nlohmann_json)
flopwatch_require(simdjson libsimdjson-dev simdjson)
if(FLOPWATCH_BUILD_TOOLS)
  flopwatch_require(CLI11 libcli11-dev cli11)
  flopwatch_require(benchmark libbenchmark-dev benchmark)
endif()
if(FLOPWATCH_BUILD_TESTS)
  flopwatch_require(GTest libgtest-dev gtest)
endif()

if(missing_debian)
  # tools/setup/build.sh installs what this file lists.
  file(WRITE "${CMAKE_BINARY_DIR}/missing-packages" "${missing_debian}\n")
  message(FATAL_ERROR "flopwatch needs libraries that are not installed. Get them with one of\n"
                      "  apt-get install${missing_debian}\n"
                      "  conda install -c conda-forge${missing_conda}\n")
endif()
