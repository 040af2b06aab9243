/* Sorts a step's tokens by their adapters, and launches the first half of the adapters' products.
 */
#include "executor/cuda/products/state.h"

/* More tiles than this has room for take several launches. */
enum { PARTIAL_BYTES = 32 << 20 };

static size_t most_tiles(const dn_cuda_products *products, size_t tokens)
{
    return dn_min(tokens, tokens / DN_NARROWED_TOKENS + products->adapters.slots);
}

size_t dn_cuda_adapted_bytes(const dn_cuda_products *products, size_t most)
{
    return products->adapters.slots
               ? 2 * most * sizeof(uint32_t) + most_tiles(products, most) * sizeof(dn_token_tile)
               : 0;
}

dn_cuda_adapted dn_cuda_adapted_at(const dn_cuda_products *products, size_t most, void *block)
{
    uint32_t *words = block;
    return (dn_cuda_adapted){words, words + most, (dn_token_tile *)(words + 2 * most), most,
                             most_tiles(products, most)};
}

void dn_cuda_sort_adapted(const dn_cuda_products *products, const dn_step *step,
                          dn_cuda_adapted adapted)
{
    memset(adapted.slot_T, 0, dn_cuda_adapted_bytes(products, adapted.most));
    dn_token_tile *tile = adapted.tiles;
    uint32_t end = 0;
    for (uint32_t slot = 1; slot <= products->adapters.slots; slot++) {
        uint32_t first = end;
        for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
            for (uint32_t i = 0; span->adapter == slot && i < span->tokens; i++) {
                adapted.slot_T[span->first_token + i] = slot;
                adapted.sorted_T[end++] = span->first_token + i;
            }
        for (; first < end; first += DN_NARROWED_TOKENS)
            *tile++ =
                (dn_token_tile){first, (uint32_t)dn_min(DN_NARROWED_TOKENS, end - first), slot};
    }
}

void dn_cuda_adapt(dn_cuda_products *products, dn_cuda_adapted on_card)
{
    products->adapters.step = on_card;
}

static size_t segments_for(const dn_cuda_products *products, size_t columns)
{
    return dn_min(dn_divide_up(columns, 2 * products->tuning.least_segment_columns),
                  DN_MOST_NARROWED_SEGMENTS);
}

static size_t rank_blocks(const dn_cuda_products *products, size_t parts)
{
    return parts * products->adapters.most_rank / DN_STRIP_ROWS;
}

static size_t tile_partial_bytes(const dn_cuda_products *products, size_t parts, size_t segments)
{
    return rank_blocks(products, parts) * segments * DN_NARROWED_TOKENS * DN_STRIP_ROWS *
           sizeof(float);
}

void dn_cuda_plan_narrowing(dn_cuda_products *products, size_t columns)
{
    dn_cuda_need(products, DN_SCRATCH_LOW, products->tokens,
                 DN_MOST_PARTS * products->adapters.most_rank * sizeof(float));
    size_t segments = segments_for(products, columns);
    if (segments == 1)
        return;
    size_t bytes = tile_partial_bytes(products, DN_MOST_PARTS, segments);
    size_t tiles = dn_min(most_tiles(products, products->tokens), PARTIAL_BYTES / bytes + 1);
    dn_cuda_need(products, DN_SCRATCH_PARTIALS, tiles, bytes);
    dn_cuda_need(products, DN_SCRATCH_COUNTERS,
                 products->scratch_bytes[DN_SCRATCH_PARTIALS] / tile_partial_bytes(products, 1, 1) +
                     1,
                 rank_blocks(products, 1) * sizeof(uint32_t));
}

dn_change_set dn_cuda_changes_of(const dn_cuda_products *products, const dn_linear_set *set)
{
    const dn_cuda_adapters *adapters = &products->adapters;
    dn_change_set changes = {.slots = products->scratch[DN_SCRATCH_ADAPTERS],
                             .slot_bytes = adapters->slot_bytes,
                             .parts = (uint32_t)set->parts,
                             .most_rank = (uint32_t)adapters->most_rank,
                             .low = products->scratch[DN_SCRATCH_LOW]};
    for (size_t part = 0; adapters->step.slot_T && part < set->parts; part++) {
        changes.entries[part] = adapters->entries[set->linears[part].matrix];
        if (changes.entries[part])
            changes.slot_T = adapters->step.slot_T;
    }
    return changes;
}

void dn_cuda_narrow(dn_cuda_products *products, const dn_product_arguments *product, size_t columns)
{
    const dn_cuda_adapted *step = &products->adapters.step;
    size_t parts = product->changes.parts;
    dn_narrowing_arguments narrowing = {.changes = product->changes,
                                        .sorted_T = step->sorted_T,
                                        .columns = (uint32_t)dn_round_up(columns, 8),
                                        .input = product->input,
                                        .squares = product->squares,
                                        .square_sums = product->square_sums,
                                        .norm_columns = product->norm_columns,
                                        .epsilon = product->epsilon,
                                        .partials = product->partials,
                                        .counters = product->counters};
    dn_cuda_grid grid = {{step->most, parts}, DN_NARROWING_THREADS, .overlaps = true};
    if (product->input.type == DN_F32) {
        DN_CUDA_RUN(products, "dn_narrow_plainly", grid, narrowing);
        return;
    }
    size_t segments = segments_for(products, columns), at_once = DN_MOST_GRID_DEPTH;
    if (segments > 1)
        at_once = dn_min(at_once, products->scratch_bytes[DN_SCRATCH_PARTIALS] /
                                      tile_partial_bytes(products, parts, segments));
    grid.blocks[0] = rank_blocks(products, parts);
    grid.blocks[1] = segments;
    grid.shared_bytes = DN_NARROWING_SHARED_FLOATS * sizeof(float);
    for (size_t first = 0; first < step->tile_count; first += at_once) {
        narrowing.tiles = step->tiles + first;
        grid.blocks[2] = dn_min(at_once, step->tile_count - first);
        DN_CUDA_RUN(products, "dn_narrow_inputs", grid, narrowing);
    }
}
