/* Products by weights of 8 bits. */
#include "executor/cuda/products/kernels/tensor.cuh"

DN_PRODUCT(dn_product_fp8_64x8, DN_PACKED_FP8, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_fp8_64x32, DN_PACKED_FP8, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_fp8_128x64, DN_PACKED_FP8, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_fp8_256x128, DN_PACKED_FP8, 256, 128, 2, 16, 1)

DN_PRODUCT(dn_product_fine_fp8_64x8, DN_PACKED_FINE_FP8, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_fine_fp8_64x32, DN_PACKED_FINE_FP8, 64, 32, 1, 4, 3)

DN_PRODUCT(dn_product_bytes_64x8, DN_PACKED_BYTES, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_bytes_64x32, DN_PACKED_BYTES, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_bytes_128x64, DN_PACKED_BYTES, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_bytes_256x128, DN_PACKED_BYTES, 256, 128, 2, 16, 1)

DN_PRODUCT(dn_product_fine_bytes_64x8, DN_PACKED_FINE_BYTES, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_fine_bytes_64x32, DN_PACKED_FINE_BYTES, 64, 32, 1, 4, 3)
