# libcuda.so.1, which runs the kernels on the host. It makes its own checks, so no sanitizer or
# counter goes into it.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
set(folder ${PROJECT_BINARY_DIR}/cuda-emulator)

# -fsanitize=thread puts a call before each load and store, which emulator/accesses.c answers.
set(kernel_command ${DUNLIN_CXX} -c -std=c++17 -O1 -g1 -fPIC -fvisibility=hidden -fno-exceptions
    -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-sanitize-recover=all
    -fsanitize=thread,bounds,shift-exponent,integer-divide-by-zero
    --param=tsan-instrument-func-entry-exit=0 -Itests/cuda/include -Iinclude -Isrc -x c++)
file(GLOB test_kernels CONFIGURE_DEPENDS *.cu)
foreach(source ${cuda_sources} ${test_kernels})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  add_kernel_compilation(${source} ${folder}/${name}.o ${kernel_command})
  list(APPEND kernel_objects ${folder}/${name}.o)
endforeach()

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.c)
add_library(cuda_emulator SHARED ${emulator_sources} ${kernel_objects})
target_include_directories(cuda_emulator PRIVATE . include ../../include ../../src)
target_compile_options(cuda_emulator PRIVATE -O3 -fno-sanitize=all -fno-stack-protector
                       -fno-strict-aliasing -fno-profile-arcs -fno-test-coverage)
# LeakSanitizer can crash on thread-local variables that were allocated after a dlopen.
target_compile_options(cuda_emulator PRIVATE -ftls-model=initial-exec)
target_link_libraries(cuda_emulator PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cuda_emulator PRIVATE -Wl,--no-undefined,-z,now
                    $<$<BOOL:${DUNLIN_COVERAGE}>:--coverage>)
set_target_properties(cuda_emulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET hidden)

# For the tests that break a kernel and link the library again.
file(GENERATE OUTPUT ${folder}/compile-command CONTENT "${kernel_command}")
file(GENERATE OUTPUT ${folder}/objects CONTENT "$<TARGET_OBJECTS:cuda_emulator>;${kernel_objects}")

add_executable(cuda_probe probe.c)
target_include_directories(cuda_probe PRIVATE . ../../include ../../src)
target_link_libraries(cuda_probe PRIVATE cuda_emulator)
target_compile_options(cuda_probe PRIVATE -fno-sanitize=all -fno-profile-arcs -fno-test-coverage)
set_target_properties(cuda_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
