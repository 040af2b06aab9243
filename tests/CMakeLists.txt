pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Every x86 tier is also compiled against SIMDe, to run on any x86 CPU. Sanitizers would slow that
# badly, and the linter already sees these sources in their native form.
set(tier_sources "")
set(tier_renames "")
set(tier_rows "")
set(tier_labels portable)
foreach(tier ${native_tiers})
  list(APPEND tier_labels ${tier})
  if(tier IN_LIST x86_tiers)
    list(APPEND tier_sources ../src/executor/cpu/kernels/${tier}/${tier}.c)
    list(APPEND tier_renames dn_kernels_add_${tier}=emulated_add_${tier})
    string(APPEND tier_rows "EMULATED_TIER(${tier})")
    list(APPEND tier_labels emulated_${tier})
  else()
    string(APPEND tier_rows "TIER(${tier})")
  endif()
endforeach()
if(tier_sources)
  add_library(emulated_tiers STATIC ${tier_sources})
  target_include_directories(emulated_tiers PRIVATE simde ../include ../src)
  target_compile_definitions(emulated_tiers PRIVATE DN_UNTUNED_KERNELS ${tier_renames})
  target_compile_options(emulated_tiers PRIVATE -O1 -fno-sanitize=all -Wno-psabi)
  add_library(amx_model OBJECT simde/amx.c)
  target_include_directories(amx_model PRIVATE ../src)
  target_link_libraries(emulated_tiers PRIVATE amx_model m)
  set_target_properties(emulated_tiers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
else()
  add_library(emulated_tiers INTERFACE)
endif()
target_compile_definitions(emulated_tiers INTERFACE "VECTOR_TIERS=${tier_rows}")

# What scripts/smoke-test runs.
add_custom_target(smoke_checks)
add_dependencies(smoke_checks dunlin)

# Each unit/test_*.c is a cmocka program. A test_kernels_*.c runs once a tier: see unit/tiers.h.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static PkgConfig::CMOCKA)
  add_dependencies(smoke_checks ${name})
  if(name MATCHES "^test_kernels_")
    list(APPEND kernel_tests ${name})
    target_link_libraries(${name} PRIVATE emulated_tiers)
    foreach(label ${tier_labels})
      add_test(NAME ${name}.${label} COMMAND ${name} ${label})
      set_tests_properties(${name}.${label} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
target_link_libraries(test_throttle PRIVATE dunlin_server)
target_link_libraries(test_response_store PRIVATE dunlin_server)
target_link_libraries(test_workers PRIVATE dunlin_server)

# Each drivers/*.c is a program through which the Python tests reach the library, so that they
# also work on a sanitized build.
file(GLOB drivers CONFIGURE_DEPENDS drivers/*.c)
foreach(source ${drivers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static)
endforeach()

# A PJRT plug-in that wraps another, to pose as an accelerator and to fail.
add_library(fake_pjrt MODULE faults/pjrt_plugin.c)
target_include_directories(fake_pjrt PRIVATE ../src)
target_link_libraries(fake_pjrt PRIVATE ${CMAKE_DL_LIBS})

add_custom_target(arm_checks)
add_dependencies(arm_checks dunlin generate ${kernel_tests})

# The example sees only what a user's program would: dunlin.h and the shared library.
add_executable(example_generate ../examples/generate.c)
target_link_libraries(example_generate PRIVATE dunlin_shared)

# Each fuzz/fuzz_NAME.c is a libFuzzer target, with its seeds in fuzz/seeds/NAME/. Other builds only
# compile it, which keeps it from rotting and tells clang-tidy its flags.
add_custom_target(fuzzers)
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  if(DUNLIN_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE dunlin_static)
  add_dependencies(fuzzers ${name})
endforeach()
target_link_libraries(fuzz_request PRIVATE dunlin_server)
# Its stand-ins for the library come first, also where another route needs the same object file.
target_link_options(fuzz_request PRIVATE -Wl,--allow-multiple-definition)
target_sources(fuzz_yaml PRIVATE ../src/cli/flags/yaml_file.c)
target_link_libraries(fuzz_yaml PRIVATE PkgConfig::COMMAND_LIBS)
target_link_libraries(fuzz_pooling PRIVATE dunlin_server)

# The command again, with allocations that fail on demand.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults/allocations.c)
file(STRINGS faults/allocations.c wrapped REGEX "^WRAP")
list(TRANSFORM wrapped REPLACE "^[^,]*, ([A-Za-z0-9_]+),.*" "-Wl,--wrap=\\1")
add_executable(dunlin_short_of_memory faults/allocations.c)
target_link_libraries(dunlin_short_of_memory PRIVATE dunlin_cli)
target_link_options(dunlin_short_of_memory PRIVATE ${wrapped} -Wl,--wrap=main)

if(cuda_version)
  add_subdirectory(cuda)
endif()

# And again, with the CPU standing in for the accelerators.
add_executable(dunlin_on_fake_devices faults/devices.c)
target_link_libraries(dunlin_on_fake_devices PRIVATE dunlin_cli)
# Unless the real ones are linked too, GNU ld 2.40 crashes in a sanitized build.
foreach(kind dn_cuda_executor dn_pjrt_executor)
  target_link_options(dunlin_on_fake_devices PRIVATE -Wl,--wrap=${kind},--undefined=${kind})
endforeach()
if(tier_sources)
  target_sources(dunlin_on_fake_devices PRIVATE faults/amx.c)
  target_link_libraries(dunlin_on_fake_devices PRIVATE emulated_tiers)
  target_link_options(dunlin_on_fake_devices PRIVATE -Wl,--wrap=dn_kernels_for)
endif()
