cmake_minimum_required(VERSION 3.21)
project(dunlin VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Runs and serves Hugging Face language models")

option(DUNLIN_COMMAND "Build the dunlin command" ${PROJECT_IS_TOP_LEVEL})
option(DUNLIN_INSTALL "Have rules to install and package" ${PROJECT_IS_TOP_LEVEL})
option(DUNLIN_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(DUNLIN_TESTS "Build the tests" OFF)
option(DUNLIN_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(DUNLIN_COVERAGE "Count the lines that run, for gcov" OFF)
option(DUNLIN_MPI "Support mpirun and srun, if Open MPI's headers are found" ON)
option(DUNLIN_CUDA "Build the kernels for NVIDIA GPUs, if nvcc is found" ON)
set(DUNLIN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/compiler.cmake)
include(cmake/libraries.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/server/*.c)
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
list(REMOVE_ITEM library_sources ${server_sources} ${cli_sources})
include(cmake/kernels.cmake)
include(cmake/mpi.cmake)
include(cmake/cuda.cmake)
include(cmake/source_digest.cmake)
include(cmake/embedded.cmake)

add_library(dunlin_objects OBJECT ${library_sources})
target_include_directories(dunlin_objects PUBLIC include src)
target_link_libraries(dunlin_objects PUBLIC PkgConfig::ENGINE_LIBS Threads::Threads m
                                            ${CMAKE_DL_LIBS})

add_library(dunlin_shared SHARED)
add_library(dunlin::dunlin ALIAS dunlin_shared)
target_link_libraries(dunlin_shared PRIVATE dunlin_objects)
target_include_directories(dunlin_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(dunlin_shared PRIVATE
                    -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(dunlin_shared PROPERTIES OUTPUT_NAME dunlin EXPORT_NAME dunlin)
# A wheel cannot hold the links to a versioned file.
if(NOT SKBUILD)
  set_target_properties(dunlin_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR})
endif()

if(DUNLIN_COMMAND)
  # The command and the tests also use the library's inner parts, so they link it statically.
  add_library(dunlin_static STATIC)
  target_link_libraries(dunlin_static PUBLIC dunlin_objects)

  add_library(dunlin_server STATIC ${server_sources})
  target_link_libraries(dunlin_server PUBLIC dunlin_static PkgConfig::COMMAND_LIBS)

  add_library(dunlin_cli OBJECT ${cli_sources})
  target_link_libraries(dunlin_cli PUBLIC dunlin_server)

  add_executable(dunlin)
  target_link_libraries(dunlin PRIVATE dunlin_cli)
  include(cmake/card.cmake)

  file(GLOB kernel_bench_sources CONFIGURE_DEPENDS bench/kernels/*.c)
  if(kernel_bench_sources AND PROJECT_IS_TOP_LEVEL)
    add_executable(bench_kernels EXCLUDE_FROM_ALL ${kernel_bench_sources})
    target_link_libraries(bench_kernels PRIVATE dunlin_static)
  endif()
endif()

if(SKBUILD)
  install(TARGETS dunlin_shared DESTINATION dunlin)
  install(TARGETS dunlin DESTINATION ${SKBUILD_SCRIPTS_DIR})
elseif(DUNLIN_INSTALL)
  include(cmake/install.cmake)
  include(cmake/package.cmake)
endif()

if(DUNLIN_TESTS OR DUNLIN_FUZZ)
  enable_testing()
  add_subdirectory(tests)
  # bench/patterns.py builds this file. The target gives clang-tidy its flags.
  add_library(bench_patterns OBJECT EXCLUDE_FROM_ALL bench/patterns.c)
  target_link_libraries(bench_patterns PRIVATE dunlin_objects)
endif()
