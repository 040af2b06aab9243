#include "executor/cpu/products/product.h"

#include "executor/cpu/products/float_slabs.h"
#include "executor/cpu/products/integer_slabs.h"

#include <assert.h>

/* Weights come from memory once for each block of tokens. */
enum { BLOCK_TOKENS = 528, SUMS_FLOATS = BLOCK_TOKENS * DN_SUMS_STRIDE };

typedef struct {
    const dn_multiplier *multiplier;
    dn_product *products;
    size_t count, items;
} batch;

void dn_multiplier_lay_out(dn_multiplier *multiplier, const dn_compute *compute, size_t most_tokens,
                           size_t most_columns, dn_arena *arena)
{
    *multiplier = (dn_multiplier){
        .compute = compute,
        .scratch_floats = dn_max(2 * SUMS_FLOATS + DN_SLAB_FLOATS + DN_SLAB_SCALES,
                                 2 * dn_round_up(most_columns, DN_BLOCK)),
        .input_bytes = 2 * dn_input_bytes(most_tokens, most_columns, false),
    };
    multiplier->scratch =
        dn_arena_take(arena, compute->threads * multiplier->scratch_floats, sizeof(float));
    multiplier->inputs = dn_arena_take(arena, multiplier->input_bytes, 1);
}

static size_t matrix_count(const dn_product *product)
{
    return product->gate.matrix ? 2 : 1;
}

static const dn_matrix *matrix_of(const dn_product *product, size_t which)
{
    return which ? product->gate.matrix : product->linear.matrix;
}

static size_t panel_count(const dn_product *product)
{
    return dn_divide_up(product->linear.matrix->rows, product->linear.matrix->panel_rows);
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

static const dn_slab_method *method_for(const dn_matrix *matrix)
{
    return matrix->integer_chunk ? &dn_integer_slabs : &dn_float_slabs;
}

/* A gate and its linear have one tile, which is that of the input if either takes it as it is. */
static size_t tile_tokens_for(const dn_kernels *kernels, const dn_product *product)
{
    size_t tokens = product->input.tokens, most = SIZE_MAX;
    for (size_t which = 0; which < matrix_count(product); which++) {
        const dn_matrix *matrix = matrix_of(product, which);
        if (!dn_input_is_derived(matrix, product->input.feed))
            return product->input.tile_tokens;
        most = dn_min(most, method_for(matrix)->tile_tokens(kernels, matrix, tokens));
    }
    return dn_operand_tiled(NULL, tokens, 1, DN_FEED_INT8, most).tile_tokens;
}

/* Gives each matrix its input, sharing one with the matrix before where they agree, as queries,
 * keys and values mostly do. Returns how many products there was memory for. */
static size_t assign_inputs(const batch *work)
{
    const dn_multiplier *multiplier = work->multiplier;
    const dn_matrix *last_matrix = NULL;
    const dn_input *last = NULL;
    const char *last_source = NULL;
    size_t used = 0;
    for (size_t i = 0; i < work->count; i++) {
        dn_product *product = &work->products[i];
        const dn_operand *source = &product->input;
        size_t tile_tokens = tile_tokens_for(&multiplier->compute->kernels, product);
        for (size_t which = 0; which < matrix_count(product); which++) {
            const dn_matrix *matrix = matrix_of(product, which);
            dn_input *input = &product->inputs[which];
            product->derives[which] = false;
            if (!dn_input_is_derived(matrix, product->input.feed)) {
                *input = (dn_input){.operand = *source};
                product->derives[which] =
                    product->common &&
                    (which == 0 || product->inputs[0].operand.data != source->data);
            } else if (last && last_source == source->data &&
                       last->operand.tile_tokens == tile_tokens &&
                       dn_inputs_agree(last_matrix, matrix)) {
                *input = *last;
            } else {
                size_t bytes =
                    dn_input_bytes(source->tokens, matrix->columns, matrix->integer_chunk);
                if (used + bytes > multiplier->input_bytes)
                    return i;
                *input = dn_input_make(matrix, source, tile_tokens, multiplier->inputs + used);
                product->derives[which] = true;
                used += bytes;
                last = input;
                last_matrix = matrix;
                last_source = source->data;
            }
        }
    }
    return work->count;
}

static void derive_token(const dn_multiplier *multiplier, size_t thread, const dn_product *product,
                         size_t which, size_t token)
{
    const dn_kernels *kernels = &multiplier->compute->kernels;
    const dn_matrix *matrix = matrix_of(product, which);
    const dn_input *input = &product->inputs[which];
    float *scratch = multiplier->scratch + thread * multiplier->scratch_floats;
    if (product->common)
        dn_pick_token(kernels, product->common, product->picks[token], matrix, input, token,
                      scratch);
    else
        dn_input_derive(kernels, matrix, &product->input, token, input, token, scratch);
}

/* An item is one tile of one product's input. */
static void derive_items(void *context, size_t thread, size_t begin, size_t end)
{
    const batch *work = context;
    const dn_multiplier *multiplier = work->multiplier;
    for (size_t item = begin; item < end; item++) {
        const dn_product *product = product_of_item(work, item);
        const dn_operand *tiled = &product->inputs[0].operand;
        size_t first = (item - product->first_item) * tiled->tile_tokens;
        for (size_t which = 0; which < matrix_count(product); which++)
            for (size_t t = 0; product->derives[which] && t < dn_operand_tile_tokens(tiled, first);
                 t++)
                derive_token(multiplier, thread, product, which, first + t);
    }
}

static void derive_inputs(batch *work)
{
    size_t items = 0;
    for (size_t i = 0; i < work->count; i++) {
        dn_product *product = &work->products[i];
        product->first_item = items;
        if (product->derives[0] || (product->gate.matrix && product->derives[1]))
            items += dn_divide_up(product->input.tokens, product->inputs[0].operand.tile_tokens);
    }
    dn_pool_for(work->multiplier->compute->pool, items, 1, derive_items, work);
}

size_t dn_common_input_bytes(size_t tokens, size_t columns)
{
    return dn_input_bytes(tokens, columns, false);
}

void dn_derive_common_input(const dn_multiplier *multiplier, dn_common_input *common,
                            const dn_matrix *matrix, char *memory)
{
    /* Each matrix has an order of its own. */
    common->matrix =
        dn_input_is_derived(matrix, common->operand.feed) && !matrix->order ? matrix : NULL;
    if (!common->matrix)
        return;
    /* In tiles of one, a token's values lie together. */
    common->derived = dn_input_make(matrix, &common->operand, 1, memory);
    dn_product all = {
        {matrix}, .input = common->operand, .inputs = {common->derived}, .derives = {true}};
    derive_inputs(&(batch){multiplier, &all, 1});
}

typedef struct {
    const dn_multiplier *multiplier;
    const dn_product *product;
    size_t first_row, rows, first_token;
    float *gate_sums;
    dn_range panels;
    const dn_errands *errands;
} finishing;

static float scale_of(const dn_product *product, size_t token)
{
    return (product->scale != 0 ? product->scale : 1) *
           (product->scale_T ? product->scale_T[token] : 1);
}

static void complete_sums(const finishing *finish, dn_packed_linear linear, float *sums)
{
    const dn_kernels *kernels = &finish->multiplier->compute->kernels;
    const dn_bounds *bounds = linear.matrix->bounds;
    if (linear.bias)
        kernels->blend(sums, 1, linear.bias + finish->first_row, 1, finish->rows);
    if (bounds)
        kernels->clamp(sums, finish->rows, bounds->least_output, bounds->most_output);
}

static void finish_token(const finishing *finish, size_t token, float *sums)
{
    const dn_kernels *kernels = &finish->multiplier->compute->kernels;
    const dn_product *product = finish->product;
    size_t first_row = finish->first_row, rows = finish->rows;
    complete_sums(finish, product->linear, sums);
    if (product->gate.matrix) {
        float *gate = finish->gate_sums + (token - finish->first_token) * DN_SUMS_STRIDE;
        complete_sums(finish, product->gate, gate);
        kernels->activate(gate, sums, rows, product->activation);
        sums = gate;
    } else if (product->activates) {
        kernels->activate(sums, NULL, rows, product->activation);
    }
    if (!product->out)
        dn_operand_write(kernels, &product->output, token, product->column + first_row, sums, rows);
    else if (product->add)
        kernels->blend(product->out + token * product->out_stride + first_row, 1, sums,
                       scale_of(product, token), rows);
    else
        memcpy(product->out + token * product->out_stride + first_row, sums, rows * sizeof *sums);
}

/* Says whether the tile suits the kernel that does all of that in one pass. */
static bool finish_at_once(const finishing *finish, dn_range tile, const float *sums)
{
    const dn_kernels *kernels = &finish->multiplier->compute->kernels;
    const dn_product *product = finish->product;
    const dn_operand *output = &product->output;
    size_t column = product->column + finish->first_row;
    if (!kernels->finish || product->gate.matrix || product->linear.matrix->bounds ||
        product->scale_T || finish->rows % DN_BLOCK)
        return false;
    dn_finishing job = {sums,
                        product->linear.bias ? product->linear.bias + finish->first_row : NULL,
                        DN_SUMS_STRIDE,
                        tile.count,
                        finish->rows / DN_BLOCK,
                        product->activates ? &product->activation : NULL};
    if (product->out) {
        job.out = (char *)(product->out + tile.first * product->out_stride + finish->first_row);
        job.token_bytes = product->out_stride * sizeof(float);
        job.block_bytes = DN_BLOCK * sizeof(float);
        job.adds = product->add;
        job.scale = scale_of(product, 0);
    } else if (column % DN_BLOCK == 0 &&
               output->tile_tokens == product->inputs[0].operand.tile_tokens) {
        job.out = dn_operand_tile(output, tile.first, column / DN_BLOCK);
        job.feed = output->feed;
        job.token_bytes = dn_operand_block_bytes(output);
        job.block_bytes = dn_operand_tile_tokens(output, tile.first) * job.token_bytes;
    } else {
        return false;
    }
    if (tile.first + tile.count < product->input.tokens)
        job.ahead_bytes = tile.count * job.token_bytes * (product->out ? 1 : output->blocks);
    kernels->finish(&job);
    return true;
}

static void finish_tile(void *context, size_t first_token, size_t tokens, float *sums)
{
    const finishing *finish = context;
    const dn_adapted *const *adapted = finish->product->adapted;
    dn_range tile = {first_token, tokens};
    bool is_fetched = finish->errands && finish->errands->begun;
    if (adapted[0])
        dn_adapted_widen(adapted[0], finish->panels, tile, sums, DN_SUMS_STRIDE, is_fetched);
    if (adapted[1])
        dn_adapted_widen(adapted[1], finish->panels, tile,
                         finish->gate_sums + (first_token - finish->first_token) * DN_SUMS_STRIDE,
                         DN_SUMS_STRIDE, is_fetched);
    if (finish_at_once(finish, tile, sums))
        return;
    for (size_t t = 0; t < tokens; t++)
        finish_token(finish, first_token + t, sums + t * DN_SUMS_STRIDE);
}

static size_t strip_panels(const dn_compute *compute, const dn_product *product)
{
    const dn_matrix *matrix = product->linear.matrix;
    const dn_slab_method *method = method_for(matrix);
    bool narrow = method->wants_narrow_strips &&
                  method->wants_narrow_strips(compute, matrix, &product->inputs[0]);
    return (narrow ? DN_NARROW_STRIP_ROWS : DN_STRIP_ROWS) / matrix->panel_rows;
}

static void claim_line(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Other cores have read the lines that a strip will write, and give them up slowly. Asking
 * early gains 16 streams about 4%, which only whole steps show. */
static void claim_outputs(const finishing *finish, size_t end_token)
{
    const dn_product *product = finish->product;
    for (size_t token = finish->first_token; token < end_token; token++) {
        if (product->out) {
            for (size_t row = 0; row < finish->rows; row += 64 / sizeof(float))
                claim_line(product->out + token * product->out_stride + finish->first_row + row);
            continue;
        }
        size_t stride;
        const char *blocks = dn_operand_row(&product->output, token, &stride);
        for (size_t row = 0; row < finish->rows; row += DN_BLOCK)
            claim_line(blocks + (product->column + finish->first_row + row) / DN_BLOCK * stride);
    }
}

/* An item is one panel of one product for one block of tokens. */
static void multiply_items(void *context, size_t thread, size_t begin, size_t end)
{
    const batch *work = context;
    const dn_multiplier *multiplier = work->multiplier;
    float *sums = multiplier->scratch + thread * multiplier->scratch_floats;
    if (multiplier->low_ranks)
        dn_low_ranks_narrow(multiplier->low_ranks, thread);
    dn_errands errands;
    while (begin < end) {
        const dn_product *product = product_of_item(work, begin);
        const dn_matrix *matrix = product->linear.matrix;
        size_t panels = panel_count(product), item = begin - product->first_item;
        dn_strip strip = {.first_panel = item % panels,
                          .first_token = item / panels * product->block_tokens,
                          .floats = sums + 2 * (size_t)SUMS_FLOATS};
        strip.panels = dn_min(dn_min(end - begin, panels - strip.first_panel),
                              strip_panels(multiplier->compute, product));
        strip.end_token = dn_min(strip.first_token + product->block_tokens, product->input.tokens);
        finishing finish = {multiplier,
                            product,
                            strip.first_panel * matrix->panel_rows,
                            .first_token = strip.first_token,
                            .gate_sums = sums + SUMS_FLOATS,
                            .panels = {strip.first_panel, strip.panels}};
        finish.rows = dn_min(strip.panels * matrix->panel_rows, matrix->rows - finish.first_row);
        if (product->input.tokens < DN_MANY_TOKENS) {
            claim_outputs(&finish, strip.end_token);
            if (dn_low_ranks_list_errands(multiplier->low_ranks, product->adapted, finish.panels,
                                          (dn_range){begin, strip.panels}, work->items, &errands))
                finish.errands = strip.errands = &errands;
        }
        if (product->gate.matrix)
            dn_multiply_strip(multiplier->compute, method_for(product->gate.matrix), &strip,
                              product->gate.matrix, &product->inputs[1], finish.gate_sums, NULL,
                              NULL);
        dn_multiply_strip(multiplier->compute, method_for(matrix), &strip, matrix,
                          &product->inputs[0], sums, finish_tile, &finish);
        begin += strip.panels;
    }
}

static void multiply_batch(batch *work)
{
    const dn_compute *compute = work->multiplier->compute;
    size_t grain = DN_STRIP_ROWS / compute->kernels.panel_rows, panels = 0, items = 0;
    for (size_t i = 0; i < work->count; i++)
        panels += panel_count(&work->products[i]);
    /* With too few rows to go round, threads also share out the tokens. */
    size_t least_blocks = dn_divide_up(2 * compute->threads * grain, dn_max(panels, 1));
    for (size_t i = 0; i < work->count; i++) {
        dn_product *product = &work->products[i];
        size_t tokens = product->input.tokens, tile_tokens = product->inputs[0].operand.tile_tokens;
        size_t tiles = dn_max(1, dn_divide_up(tokens, tile_tokens));
        size_t blocks = dn_max(dn_divide_up(tiles, BLOCK_TOKENS / tile_tokens),
                               dn_min(least_blocks, 2 * tokens / DN_MANY_TOKENS));
        product->block_tokens = dn_divide_up(tiles, blocks) * tile_tokens;
        product->first_item = items;
        items += panel_count(product) * dn_divide_up(tokens, product->block_tokens);
    }
    work->items = items;
    dn_pool_for(compute->pool, items, grain, multiply_items, work);
}

static void find_adapted(const batch *work)
{
    dn_low_ranks *low_ranks = work->multiplier->low_ranks;
    dn_low_ranks_begin(low_ranks);
    for (dn_product *product = work->products; product < work->products + work->count; product++) {
        /* In the order that they lie in. */
        product->adapted[1] = dn_low_ranks_add(low_ranks, &product->gate, &product->input);
        product->adapted[0] = dn_low_ranks_add(low_ranks, &product->linear, &product->input);
    }
}

void dn_multiply_all(const dn_multiplier *multiplier, dn_product *products, size_t count)
{
    for (const dn_product *product = products; product < products + count; product++)
        for (size_t which = 0; product->input.tokens && which < matrix_count(product); which++) {
            const dn_matrix *matrix = matrix_of(product, which);
            dn_count_work(multiplier->compute->profile, dn_matrix_bytes(matrix),
                          product->input.tokens * matrix->rows * matrix->columns);
        }
    for (size_t done = 0; done < count;) {
        batch work = {multiplier, products + done, count - done};
        work.count = assign_inputs(&work);
        assert(work.count > 0); /* or the multiplier was laid out for less than one product */
        derive_inputs(&work);
        find_adapted(&work);
        multiply_batch(&work);
        done += work.count;
    }
}
