cmake_minimum_required(VERSION 3.18)
project(dunlin VERSION 0.1.0 LANGUAGES C)

option(DUNLIN_TESTS "Build the tests" OFF)
option(DUNLIN_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(DUNLIN_MPI "Support several ranks, if Open MPI's headers are found" ON)
set(DUNLIN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Asserts guard against our own bugs and stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction would let the compiler round a loop's body and its tail differently.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wno-missing-field-initializers -Werror -ffp-contract=off -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE DUNLIN_VERSION="${PROJECT_VERSION}")
if(DUNLIN_SANITIZE)
  add_compile_options(-g1 -fsanitize=${DUNLIN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_definitions(DN_UNTUNED_KERNELS)
  add_link_options(-fsanitize=${DUNLIN_SANITIZE})
endif()
if(DUNLIN_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES Clang)
    message(FATAL_ERROR "DUNLIN_FUZZ needs clang: configure with -DCMAKE_C_COMPILER=clang")
  endif()
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ENGINE_LIBS REQUIRED IMPORTED_TARGET
                  json-c libpcre2-8 libutf8proc libcurl libcrypto hwloc)
pkg_check_modules(COMMAND_LIBS REQUIRED IMPORTED_TARGET libedit libevent libevent_pthreads)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/cli/*.c src/server/*.c)
list(REMOVE_ITEM library_sources ${command_sources} "")
include(cmake/kernels.cmake)
include(cmake/mpi.cmake)

add_library(dunlin_objects OBJECT ${library_sources})
target_include_directories(dunlin_objects PUBLIC include src)
target_link_libraries(dunlin_objects PUBLIC PkgConfig::ENGINE_LIBS Threads::Threads m
                                            ${CMAKE_DL_LIBS})

add_library(dunlin_static STATIC)
target_link_libraries(dunlin_static PUBLIC dunlin_objects)

add_library(dunlin_shared SHARED)
target_link_libraries(dunlin_shared PRIVATE dunlin_objects)
target_include_directories(dunlin_shared PUBLIC include)
target_link_options(dunlin_shared PRIVATE
                    -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(dunlin_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(dunlin_static dunlin_shared PROPERTIES OUTPUT_NAME dunlin)

add_executable(dunlin ${command_sources})
target_link_libraries(dunlin PRIVATE dunlin_static PkgConfig::COMMAND_LIBS)

if(DUNLIN_TESTS OR DUNLIN_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()
