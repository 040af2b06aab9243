/* The weights that a compact matrix's table lacks. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_ESCAPES_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_ESCAPES_H

#include "executor/cpu/products/slab.h"

/* Adds what they make of some blocks to the sums of the tile that starts at `token`. */
void dn_add_escapes(const dn_slab *slab, dn_range blocks, size_t token, float *sums);
/* Or puts them into a panel of the slab, which has been unpacked as BF16. */
void dn_restore_escapes(const dn_slab *slab, size_t panel);

#endif
