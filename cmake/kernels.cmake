# Only a tier's own source gets its instruction set, so that one binary runs on any CPU.
set(x86_tiers avx2 avxvnni avx512 avx512vnni avx512bf16 amx)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
set(avx512bf16_flags ${avx512_flags} -mavx512bf16 -mavx512vbmi)
set(amx_flags ${avx512_flags} -mamx-tile -mamx-bf16 -mamx-int8)
set(arm_tiers neon neondot neoni8mm neonbf16)
set(neondot_flags -march=armv8.2-a+dotprod)
set(neoni8mm_flags -march=armv8.2-a+i8mm)
set(neonbf16_flags -march=armv8.2-a+bf16)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(native_tiers ${x86_tiers})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(native_tiers ${arm_tiers})
endif()
foreach(tier ${x86_tiers} ${arm_tiers})
  set(source ${PROJECT_SOURCE_DIR}/src/executor/cpu/kernels/${tier}/${tier}.c)
  if(tier IN_LIST native_tiers)
    set_source_files_properties(${source} PROPERTIES
                                COMPILE_OPTIONS "${${tier}_flags};-fno-stack-protector")
  else()
    list(REMOVE_ITEM library_sources ${source})
  endif()
endforeach()

# Plain loops that are hot enough to want the compiler's vectoriser.
set_source_files_properties(src/quant/reading/codes.c
                            src/quant/reading/floats.c src/quant/reading/pieces.c
                            src/quant/reading/nibbles.c src/quant/reading/quantize.c
                            src/quant/rounding.c
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

# What runs once for a model or a request, and not for each step, is compiled for size.
if(NOT DUNLIN_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set(cold_sources ${library_sources} ${server_sources} ${cli_sources})
  set(cold_paths cli/ server/ api/ checkpoint/ families/ quant/formats/ engine/options/
                 grammar/schema/ grammar/notation/ grammar/constraint text/jinja/ text/reply/
                 text/chat quant/stored quant/method parallel/ranks
                 "base/(machine|json/reference|spelling)"
                 "engine/(constraint|sampling)"
                 "text/tokenizer/(added_config|classes|fields|load|characters/oniguruma|steps/post_processor)")
  list(JOIN cold_paths | cold_paths)
  list(FILTER cold_sources INCLUDE REGEX "/src/(${cold_paths})[^.]*.c$")
  list(FILTER cold_sources EXCLUDE REGEX "/scoring.c$")
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()
