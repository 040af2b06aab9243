# Writes the definitions of src/executor/cuda/driver/images.h. The assembler's reports name the
# kernels of each fatbin.
cmake_minimum_required(VERSION 3.21)
string(REPLACE | ";" fatbins "${FATBINS}")
string(REGEX MATCH "^[0-9]+" major ${VERSION})
set(image_count 0)
set(kernel_count 0)
foreach(fatbin ${fatbins})
  # The digest shows a compiler cache that the included bytes have changed.
  file(MD5 ${fatbin} digest)
  set(symbol dn_cuda_image_${image_count}_${digest})
  string(APPEND data "extern const unsigned char ${symbol}[] __attribute__((visibility(\"hidden\")));
__asm__(\".pushsection .rodata.${symbol}, \\\"a\\\"; .balign 64; ${symbol}:\"
        \".incbin \\\"${fatbin}\\\"; .popsection\");\n")
  string(APPEND images "${symbol}, ")
  file(STRINGS ${fatbin}.log kernels REGEX "entry function '.*' for 'sm_80'")
  list(TRANSFORM kernels REPLACE "^[^']*'([^']*)'.*" "\\1")
  foreach(kernel ${kernels})
    string(APPEND entries "    {\"${kernel}\", ${image_count}},\n")
    math(EXPR kernel_count "${kernel_count} + 1")
  endforeach()
  math(EXPR image_count "${image_count} + 1")
endforeach()
file(WRITE ${OUTPUT} "#include \"executor/cuda/driver/images.h\"
${data}
const unsigned char *const dn_cuda_images[] = {${images}NULL};
const size_t dn_cuda_image_count = ${image_count}, dn_cuda_kernel_count = ${kernel_count};
const dn_cuda_kernel_entry dn_cuda_kernel_entries[] = {\n${entries}    {NULL, 0}};
const int dn_cuda_toolkit_major = ${major};
")
