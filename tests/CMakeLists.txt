pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Every tier is also compiled against SIMDe, to run on any CPU. Sanitizers would slow that badly,
# and the linter already sees these sources in their native form.
set(tier_sources "")
set(tier_renames "")
set(tier_rows "")
set(tier_labels portable)
foreach(tier ${x86_tiers})
  list(APPEND tier_sources ../src/kernels/${tier}/${tier}.c)
  list(APPEND tier_renames dn_kernels_add_${tier}=emulated_add_${tier})
  string(APPEND tier_rows "TIER(${tier})")
  list(APPEND tier_labels ${tier} emulated_${tier})
endforeach()
add_library(emulated_tiers STATIC ${tier_sources})
target_include_directories(emulated_tiers PRIVATE simde ../include ../src)
target_compile_definitions(emulated_tiers PRIVATE DN_UNTUNED_KERNELS ${tier_renames}
                                          INTERFACE "X86_TIERS=${tier_rows}")
target_compile_options(emulated_tiers PRIVATE -O1 -fno-sanitize=all -Wno-psabi)
target_link_libraries(emulated_tiers PRIVATE m)
set_target_properties(emulated_tiers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Each unit/test_*.c is a cmocka program. A test_kernels_*.c runs once a tier: see unit/tiers.h.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static PkgConfig::CMOCKA)
  if(name MATCHES "^test_kernels_")
    target_link_libraries(${name} PRIVATE emulated_tiers)
    foreach(label ${tier_labels})
      add_test(NAME ${name}.${label} COMMAND ${name} ${label})
      set_tests_properties(${name}.${label} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()

# Each drivers/*.c is a program through which the Python tests reach the library, so that they
# also work on a sanitized build.
file(GLOB drivers CONFIGURE_DEPENDS drivers/*.c)
foreach(source ${drivers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static)
endforeach()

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
if(DUNLIN_FUZZ)
  file(GLOB server_sources CONFIGURE_DEPENDS ../src/server/*.c)
  target_sources(fuzz_request PRIVATE ${server_sources})
  target_link_libraries(fuzz_request PRIVATE PkgConfig::COMMAND_LIBS)
endif()
