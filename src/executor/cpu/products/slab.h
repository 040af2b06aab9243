/* One thread's share of a product: a strip of panels times a block of tokens. This is the one
 * blocking loop, for every tier and class of weights.
 *
 * A slab of the strip's depth stays in the second-level cache while the tiles of tokens pass over
 * it, and meanwhile the next slab is prefetched, evenly over the tiles. Sums resume from slab to
 * slab, so where slabs are cut changes no bit. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_SLAB_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_SLAB_H

#include "executor/cpu/compute.h"
#include "executor/cpu/products/input.h"

enum {
    DN_STRIP_ROWS = 128,
    DN_SUMS_STRIDE = DN_STRIP_ROWS + 16, /* an odd number of cache lines */
    DN_SLAB_FLOATS = DN_STRIP_ROWS * 1024
};

typedef struct {
    size_t first_panel, panels, first_token, end_token;
    float *floats; /* DN_SLAB_FLOATS of scratch */
} dn_strip;

/* Whether this many tokens repay unpacking integer weights once for all of them. */
static inline bool dn_unpacks_integers(const dn_kernels *kernels, size_t tokens)
{
    return kernels->unpack_integers && tokens >= DN_MANY_TOKENS;
}

/* Called for each tile whose sums are complete, while they are still in cache. */
typedef void dn_tile_done(void *context, size_t first_token, size_t tokens, float *sums);

/* `sums` is [token of the block][DN_SUMS_STRIDE]. With `done`, which may be NULL, they are valid
 * only during that call. */
void dn_multiply_strip(const dn_compute *compute, const dn_strip *strip, const dn_matrix *matrix,
                       const dn_input *input, float *sums, dn_tile_done *done, void *context);

#endif
