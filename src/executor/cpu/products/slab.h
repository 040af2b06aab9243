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
    /* Such strips make a thread's share one stream from memory, which is read 5 to 20% faster than
     * four neighbouring ones (compact/memory/1 and /16). */
    DN_NARROW_STRIP_ROWS = DN_BLOCK,
    DN_SUMS_STRIDE = DN_STRIP_ROWS + 16, /* an odd number of cache lines */
    DN_SLAB_FLOATS = DN_STRIP_ROWS * 1024,
    DN_SLAB_SCALES = DN_SLAB_FLOATS / (DN_BLOCK / 2) /* one for each block of BF16 */
};

typedef struct {
    size_t first_panel, panels, first_token, end_token;
    float *floats;       /* scratch: DN_SLAB_FLOATS, and then DN_SLAB_SCALES */
    dn_errands *errands; /* or NULL */
} dn_strip;

/* Where the loop is. */
typedef struct {
    const dn_compute *compute;
    const dn_kernels *kernels;
    const dn_strip *strip;
    const dn_matrix *matrix;
    const dn_input *input;
    dn_panel_map map;   /* of a coded matrix */
    size_t tiles;       /* of the strip's tokens */
    size_t block_bytes; /* of a panel, on average */
    /* Of a panel in the scratch; 0: tiles read the matrix itself. The plan sets it. */
    size_t unpacked_block_bytes;
    size_t first_block, blocks;
} dn_slab;

/* How one class of weights takes part in the loop. */
typedef struct {
    /* The most tokens in a tile, for an operand of this many. */
    size_t (*tile_tokens)(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens);
    /* Decides whether to unpack, and returns the blocks of a slab. */
    size_t (*plan)(dn_slab *slab);
    void (*unpack)(const dn_slab *slab, size_t panel);
    /* The strip's tile of this number, which starts at `token`. */
    void (*multiply)(const dn_slab *slab, size_t tile, size_t token, float *sums);
    /* Adds what the tile's sums lack after the last slab. */
    void (*complete)(const dn_slab *slab, size_t token, float *sums);
    /* Whether this input is multiplied sooner by narrow strips. NULL: never. */
    bool (*wants_narrow_strips)(const dn_compute *compute, const dn_matrix *matrix,
                                const dn_input *input);
} dn_slab_method;

static inline const char *dn_slab_panel(const dn_slab *slab, size_t panel)
{
    return slab->matrix->panels + (slab->strip->first_panel + panel) * slab->matrix->panel_bytes;
}

static inline void *dn_slab_unpacked(const dn_slab *slab, size_t panel)
{
    return (char *)slab->strip->floats + panel * slab->blocks * slab->unpacked_block_bytes;
}

/* What unpacking needs to know of a coded matrix's slab, but for the panel. */
dn_coded_tile dn_slab_coded_tile(const dn_slab *slab);
/* From a panel's start to what a tile should prefetch beside it. */
size_t dn_slab_ahead(const dn_slab *slab, size_t tile);
/* Slabs of equal depth, in whole units of blocks, that leave room in the cache for the prefetched
 * next one and for the activations. */
size_t dn_slab_depth(const dn_slab *slab, size_t unit);

/* Called for each tile whose sums are complete, while they are still in cache. */
typedef void dn_tile_done(void *context, size_t first_token, size_t tokens, float *sums);

/* `sums` is [token of the block][DN_SUMS_STRIDE]. With `done`, which may be NULL, they are valid
 * only during that call. */
void dn_multiply_strip(const dn_compute *compute, const dn_slab_method *method,
                       const dn_strip *strip, const dn_matrix *matrix, const dn_input *input,
                       float *sums, dn_tile_done *done, void *context);

#endif
