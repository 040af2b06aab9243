# Defines DN_SOURCE_DIGEST in source_digest.h: a checksum of the code that shapes packed weights and
# KV pages. The command and the library of one build share it, and no change can forget to raise it.
if(CMAKE_SCRIPT_MODE_FILE)
  file(STRINGS ${LIST} files)
  foreach(file ${files})
    file(SHA256 ${file} checksum)
    string(APPEND checksums ${checksum})
  endforeach()
  string(SHA256 digest ${checksums})
  file(WRITE ${HEADER} "#define DN_SOURCE_DIGEST \"${digest}\"\n")
  return()
endif()

set(rooms base cache checkpoint executor families image model parallel quant)
list(TRANSFORM rooms REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*")
file(GLOB_RECURSE shaping_files CONFIGURE_DEPENDS ${rooms})
list(JOIN shaping_files "\n" shaping_lines)
set(digest_folder ${PROJECT_BINARY_DIR}/digest)
file(CONFIGURE OUTPUT ${digest_folder}/files.txt CONTENT "${shaping_lines}\n" @ONLY)
set(digest_command ${CMAKE_COMMAND} -DLIST=${digest_folder}/files.txt
                   -DHEADER=${digest_folder}/source_digest.h -P ${CMAKE_CURRENT_LIST_FILE})
# Linters read the sources without a build.
execute_process(COMMAND ${digest_command} COMMAND_ERROR_IS_FATAL ANY)
add_custom_command(OUTPUT ${digest_folder}/source_digest.h COMMAND ${digest_command}
                   DEPENDS ${shaping_files} VERBATIM)
list(APPEND library_sources ${digest_folder}/source_digest.h)
set_property(SOURCE src/cache/kept/build.c APPEND PROPERTY INCLUDE_DIRECTORIES ${digest_folder})
