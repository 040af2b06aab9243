# Writes each file of the chat page, and each built-in chat template, as a list of bytes for C to include.
file(GLOB embedded_files CONFIGURE_DEPENDS src/server/page/* src/text/templates/*.jinja)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embedded_files})
foreach(embedded_file ${embedded_files})
  get_filename_component(name ${embedded_file} NAME)
  file(READ ${embedded_file} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "${bytes}\n")
endforeach()
set_property(SOURCE src/server/routes/page.c src/text/templates/built_in.c APPEND
             PROPERTY COMPILE_OPTIONS -isystem${PROJECT_BINARY_DIR}/embedded)
