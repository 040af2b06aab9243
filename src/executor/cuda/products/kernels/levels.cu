/* Products by weights of 4 bits whose levels are uneven. */
#include "executor/cuda/products/kernels/tensor.cuh"

DN_PRODUCT(dn_product_levels_64x8, DN_PACKED_LEVELS, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_levels_64x32, DN_PACKED_LEVELS, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_levels_128x64, DN_PACKED_LEVELS, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_levels_256x128, DN_PACKED_LEVELS, 256, 128, 2, 16, 1)

DN_PRODUCT(dn_product_fp4_64x8, DN_PACKED_FP4, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_fp4_64x32, DN_PACKED_FP4, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_fp4_128x64, DN_PACKED_FP4, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_fp4_256x128, DN_PACKED_FP4, 256, 128, 2, 16, 1)
