# Compiles each .cu file to a fatbin, and embeds them all. Only the driver is needed to run them.
find_program(DUNLIN_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_program(DUNLIN_CXX NAMES g++ c++)
set(cuda_version 0)
if(NOT DUNLIN_CUDA OR DUNLIN_FUZZ)
  # Left out on purpose.
elseif(CMAKE_CROSSCOMPILING)
  message(NOTICE "Building without the CUDA executor's kernels, since this is a cross-build.")
elseif(NOT DUNLIN_NVCC OR NOT DUNLIN_CXX)
  message(NOTICE "Building without the CUDA executor's kernels: they need nvcc and g++.")
else()
  execute_process(COMMAND ${DUNLIN_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
  if(nvcc_banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.0)
    set(cuda_version ${CMAKE_MATCH_1})
  else()
    message(NOTICE "Building without the CUDA executor's kernels: they need nvcc 12 or later.")
  endif()
endif()

# The tests build Dunlin several times, so they share what is compiled.
set(kernel_cache $ENV{DUNLIN_KERNEL_CACHE})
if(DUNLIN_TESTS AND NOT kernel_cache)
  set(kernel_cache $ENV{HOME}/.cache/dunlin/kernel-builds)
endif()

# Runs the rest of the arguments, with the source and the output after them.
function(add_kernel_compilation source output)
  set(script ${PROJECT_SOURCE_DIR}/cmake/cuda/compile.cmake)
  file(RELATIVE_PATH source ${PROJECT_SOURCE_DIR} ${source})
  get_filename_component(name ${output} NAME)
  list(JOIN ARGN | command)
  add_custom_command(OUTPUT ${output} BYPRODUCTS ${output}.log DEPFILE ${output}.d
                     COMMAND ${CMAKE_COMMAND} -DSOURCE=${source} -DOUTPUT=${output}
                             -DCOMPILE=${command} -DSTORE=${kernel_cache} -P ${script}
                     DEPENDS ${PROJECT_SOURCE_DIR}/${source} ${script}
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMENT "Building ${name}" VERBATIM)
endfunction()

set(cuda_sources "")
if(cuda_version)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/*.cu)
endif()
# The PTX is for cards after Hopper, so it must be of a version that has griddepcontrol.
set(nvcc_flags -fatbin -std=c++17 -Iinclude -Isrc --fmad=false -Xptxas=-v -Xfatbin=-compress-all
               -ccbin ${DUNLIN_CXX} -allow-unsupported-compiler -gencode=arch=compute_80,code=sm_80
               -gencode=arch=compute_90,code=sm_90a -gencode=arch=compute_90,code=compute_90)
if(cuda_version VERSION_GREATER_EQUAL 12.8)
  list(APPEND nvcc_flags -compress-mode=size)
endif()
if(DUNLIN_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()

set(fatbins "")
foreach(source ${cuda_sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src/executor/cuda ${source})
  string(REGEX REPLACE "cu$" fatbin name ${name})
  add_kernel_compilation(${source} ${PROJECT_BINARY_DIR}/cuda/${name} ${DUNLIN_NVCC} ${nvcc_flags})
  list(APPEND fatbins ${PROJECT_BINARY_DIR}/cuda/${name})
endforeach()

set(cuda_images ${PROJECT_BINARY_DIR}/cuda/images.c)
list(JOIN fatbins | fatbin_list)
add_custom_command(OUTPUT ${cuda_images} DEPENDS ${fatbins} cmake/cuda/embed.cmake
                   COMMAND ${CMAKE_COMMAND} -DFATBINS=${fatbin_list} -DVERSION=${cuda_version}
                           -DOUTPUT=${cuda_images} -P ${PROJECT_SOURCE_DIR}/cmake/cuda/embed.cmake
                   COMMENT "Embedding the CUDA kernels" VERBATIM)
list(APPEND library_sources ${cuda_images})
