#include "layers/product.h"

/* A thread takes a group of rows, keeps a slab of its depth in the second-level cache, and passes
 * the tiles of a block of tokens over it. So weights come from memory once per block, and while
 * one slab is multiplied the next is prefetched, evenly over the tiles. */
enum {
    GROUP_ROWS = 128,
    GROUP_PANELS = GROUP_ROWS / DN_MIN_PANEL_ROWS,
    BLOCK_TOKENS = 528,
    SUMS_STRIDE = 2 * GROUP_ROWS + 16, /* the linear's rows, the gate's, and an odd cache line */
    STREAM_AHEAD_BYTES = 2048
};

typedef struct {
    const dn_multiplier *multiplier;
    const dn_product *products;
    size_t count;
} batch;

/* Panels of one product, for some of its tokens. */
typedef struct {
    const dn_product *product;
    size_t first_panel, panels, first_token, end_token;
    size_t slab_blocks;
} group;

void dn_multiplier_lay_out(dn_multiplier *multiplier, const dn_compute *compute,
                           dn_activation activation, dn_arena *arena)
{
    *multiplier = (dn_multiplier){
        .compute = compute,
        .activation = activation,
        .sums = dn_arena_take(arena, compute->threads * BLOCK_TOKENS * SUMS_STRIDE, sizeof(float)),
    };
}

static size_t panel_count(const dn_product *product)
{
    return dn_divide_up(product->linear->matrix.rows, product->linear->matrix.panel_rows);
}

static void multiply_slab(const dn_kernels *kernels, const group *work, const dn_matrix *matrix,
                          size_t token, size_t block, float *sums)
{
    const dn_operand *input = &work->product->input;
    size_t blocks = dn_min(work->slab_blocks, input->blocks - block);
    size_t block_bytes = matrix->panel_bytes / input->blocks;
    size_t tiles = dn_divide_up(work->end_token - work->first_token, input->tile_tokens);
    size_t step = dn_divide_up(64, tiles), ahead_bytes = STREAM_AHEAD_BYTES;
    if (tiles > 1) {
        size_t next_slab = block + blocks < input->blocks
                               ? blocks * block_bytes
                               : work->panels * matrix->panel_bytes - block * block_bytes;
        size_t tile = (token - work->first_token) / input->tile_tokens;
        ahead_bytes = next_slab + tile * blocks * block_bytes / tiles;
    }
    const char *panels[GROUP_PANELS], *ahead[GROUP_PANELS];
    for (size_t p = 0; p < work->panels; p++) {
        panels[p] =
            matrix->panels + (work->first_panel + p) * matrix->panel_bytes + block * block_bytes;
        ahead[p] = panels[p] + ahead_bytes;
    }
    dn_multiply_for(kernels, matrix->type, input->feed)(&(dn_tile){
        .panels = panels,
        .ahead = ahead,
        .ahead_step = step,
        .panel_count = work->panels,
        .runs = 1,
        .blocks_per_run = blocks,
        .x = dn_operand_tile(input, token, block),
        .tokens = dn_operand_tile_tokens(input, token),
        .sums = sums,
        .sums_stride = SUMS_STRIDE,
        .resume = block > 0,
    });
}

static void finish_token(const dn_multiplier *multiplier, const dn_product *product, size_t token,
                         size_t first_row, size_t rows, float *sums)
{
    const dn_kernels *kernels = &multiplier->compute->kernels;
    if (product->linear->bias)
        kernels->blend(sums, 1, product->linear->bias + first_row, 1, rows);
    if (product->gate) {
        float *gate = sums + GROUP_ROWS;
        if (product->gate->bias)
            kernels->blend(gate, 1, product->gate->bias + first_row, 1, rows);
        kernels->activate(gate, sums, rows, multiplier->activation);
        sums = gate;
    }
    if (!product->out)
        dn_operand_write(kernels, &product->output, token, product->column + first_row, sums, rows);
    else if (product->add)
        kernels->blend(product->out + token * product->out_stride + first_row, 1, sums, 1, rows);
    else
        memcpy(product->out + token * product->out_stride + first_row, sums, rows * sizeof *sums);
}

/* Slabs of equal depth that, with the prefetched next one, leave room for the activations. */
static size_t slab_blocks(const dn_compute *compute, const group *work)
{
    const dn_product *product = work->product;
    size_t blocks = product->input.blocks;
    if (work->end_token - work->first_token <= product->input.tile_tokens)
        return blocks;
    size_t bytes = work->panels * product->linear->matrix.panel_bytes * (product->gate ? 2 : 1);
    return dn_divide_up(blocks, dn_divide_up(bytes, compute->l2_bytes / 4));
}

static void multiply_group(const dn_multiplier *multiplier, group work, float *thread_sums)
{
    const dn_kernels *kernels = &multiplier->compute->kernels;
    const dn_product *product = work.product;
    const dn_operand *input = &product->input;
    size_t first_row = work.first_panel * kernels->panel_rows;
    size_t rows =
        dn_min(work.panels * kernels->panel_rows, product->linear->matrix.rows - first_row);
    work.slab_blocks = slab_blocks(multiplier->compute, &work);
    bool one_slab = work.slab_blocks == input->blocks;

    for (size_t block = 0; block < input->blocks; block += work.slab_blocks)
        for (size_t token = work.first_token; token < work.end_token; token += input->tile_tokens) {
            float *sums = thread_sums + (one_slab ? 0 : token - work.first_token) * SUMS_STRIDE;
            if (product->gate)
                multiply_slab(kernels, &work, &product->gate->matrix, token, block,
                              sums + GROUP_ROWS);
            multiply_slab(kernels, &work, &product->linear->matrix, token, block, sums);
            if (block + work.slab_blocks < input->blocks)
                continue;
            for (size_t t = 0; t < dn_operand_tile_tokens(input, token); t++)
                finish_token(multiplier, product, token + t, first_row, rows,
                             sums + t * SUMS_STRIDE);
        }
}

static const dn_product *product_of_item(const batch *work, size_t item)
{
    size_t low = 0, high = work->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (work->products[middle].first_item <= item)
            low = middle;
        else
            high = middle;
    }
    return &work->products[low];
}

/* An item is one panel of one product for one block of tokens. */
static void multiply_items(void *context, size_t thread, size_t begin, size_t end)
{
    const batch *work = context;
    while (begin < end) {
        const dn_product *product = product_of_item(work, begin);
        size_t panels = panel_count(product), item = begin - product->first_item;
        group part = {.product = product,
                      .first_panel = item % panels,
                      .first_token = item / panels * product->block_tokens};
        part.panels = dn_min(end - begin, panels - part.first_panel);
        part.end_token = dn_min(part.first_token + product->block_tokens, product->input.tokens);
        multiply_group(work->multiplier, part,
                       work->multiplier->sums + thread * BLOCK_TOKENS * SUMS_STRIDE);
        begin += part.panels;
    }
}

void dn_multiply_all(const dn_multiplier *multiplier, dn_product *products, size_t count)
{
    const dn_compute *compute = multiplier->compute;
    size_t grain = GROUP_ROWS / compute->kernels.panel_rows, panels = 0, items = 0;
    for (size_t i = 0; i < count; i++)
        panels += panel_count(&products[i]);
    /* With too few rows to go round, threads also share out the tokens. */
    size_t least_blocks = dn_divide_up(2 * compute->threads * grain, dn_max(panels, 1));
    for (size_t i = 0; i < count; i++) {
        dn_product *product = &products[i];
        size_t tile_tokens = product->input.tile_tokens;
        size_t tiles = dn_max(1, dn_divide_up(product->input.tokens, tile_tokens));
        size_t blocks = dn_max(dn_divide_up(tiles, BLOCK_TOKENS / tile_tokens),
                               dn_min(least_blocks, tiles / 4));
        product->block_tokens = dn_divide_up(tiles, blocks) * tile_tokens;
        product->first_item = items;
        items += panel_count(product) * dn_divide_up(product->input.tokens, product->block_tokens);
    }
    dn_pool_for(compute->pool, items, grain, multiply_items, &(batch){multiplier, products, count});
}
