/* Products by weights of 4-bit integers. */
#include "executor/cuda/products/kernels/tensor.cuh"

DN_PRODUCT(dn_product_nibbles_64x8, DN_PACKED_NIBBLES, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_nibbles_64x32, DN_PACKED_NIBBLES, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_nibbles_128x64, DN_PACKED_NIBBLES, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_nibbles_256x128, DN_PACKED_NIBBLES, 256, 128, 2, 16, 1)

DN_PRODUCT(dn_product_fine_nibbles_64x8, DN_PACKED_FINE_NIBBLES, 64, 8, 1, 1, 5)
DN_PRODUCT(dn_product_fine_nibbles_64x32, DN_PACKED_FINE_NIBBLES, 64, 32, 1, 4, 3)
DN_PRODUCT(dn_product_fine_nibbles_128x64, DN_PACKED_FINE_NIBBLES, 128, 64, 2, 8, 2)
DN_PRODUCT(dn_product_fine_nibbles_256x128, DN_PACKED_FINE_NIBBLES, 256, 128, 2, 16, 1)
