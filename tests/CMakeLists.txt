pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/test_*.c is a cmocka program.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Each drivers/*.c is a program through which the Python tests reach the library, so that they
# also work on a sanitized build.
file(GLOB drivers CONFIGURE_DEPENDS drivers/*.c)
foreach(source ${drivers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dunlin_static)
endforeach()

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
