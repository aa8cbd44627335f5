# Builds on its own against an installed flopwatch:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.22)
project(flopwatch_examples LANGUAGES CXX)

if(NOT TARGET flopwatch::flopwatch)
  find_package(flopwatch REQUIRED)
endif()

add_executable(train_dit train_dit.cpp)
target_link_libraries(train_dit PRIVATE flopwatch::flopwatch)

find_package(benchmark CONFIG QUIET)
if(benchmark_FOUND)
  add_executable(benchmark_step benchmark_step.cpp)
  target_link_libraries(benchmark_step PRIVATE flopwatch::flopwatch benchmark::benchmark)
endif()
