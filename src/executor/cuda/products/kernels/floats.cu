/* Products by weights of 16 bits. */
#include "executor/cuda/products/kernels/tensor.cuh"

DN_PRODUCT(dn_product_bf16_64x8, DN_PACKED_BF16, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_bf16_64x32, DN_PACKED_BF16, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_bf16_128x64, DN_PACKED_BF16, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_bf16_128x128, DN_PACKED_BF16, 128, 128, 4, 8, 2)
DN_PRODUCT(dn_product_bf16_256x128, DN_PACKED_BF16, 256, 128, 4, 8, 1)

DN_PRODUCT(dn_product_f16_64x8, DN_PACKED_F16, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_f16_64x32, DN_PACKED_F16, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_f16_128x64, DN_PACKED_F16, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_f16_256x128, DN_PACKED_F16, 256, 128, 2, 16, 1)
