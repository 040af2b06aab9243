#include "executor/cpu/attention/rows.h"

#include <math.h>

static const float LOG2_E = 1.44269504F;

void dn_row_scratch_lay_out(dn_row_scratch *scratch, size_t key_dim, size_t value_dim,
                            dn_arena *arena)
{
    size_t key_bytes = dn_round_up(key_dim, DN_PAGE_LANES) * sizeof(float);
    size_t state_bytes = dn_state_floats(value_dim) * sizeof(float);
    scratch->rows = dn_arena_take(arena, DN_BLOCK_ROWS, sizeof *scratch->rows);
    scratch->grids = dn_arena_take(arena, DN_BLOCK_ROWS, sizeof *scratch->grids);
    scratch->queries = dn_arena_take(arena, DN_BLOCK_ROWS, key_bytes);
    scratch->weights = dn_arena_take(arena, DN_MAX_TILE_ROWS, DN_SEGMENT_KEYS * sizeof(float));
    scratch->scores = dn_arena_take(arena, DN_MAX_TILE_ROWS, DN_SEGMENT_KEYS * sizeof(float));
    scratch->parts = dn_arena_take(arena, DN_MAX_TILE_ROWS, state_bytes);
    scratch->totals = dn_arena_take(arena, DN_BLOCK_ROWS, state_bytes);
    scratch->keys = dn_arena_take(arena, DN_SEGMENT_KEYS, key_bytes / 2);
    scratch->values = dn_arena_take(arena, DN_SEGMENT_KEYS, state_bytes);
    scratch->gathered = dn_arena_take(arena, DN_SEGMENT_KEYS, key_bytes);
}

dn_reach dn_reach_of(const dn_attention *attention, const dn_span *span, size_t index)
{
    static const dn_attention_block causal;
    dn_range keys = dn_visible_keys(attention->block ? attention->block : &causal, span,
                                    span->first_position + index);
    dn_reach reach = {(uint32_t)keys.first, (uint32_t)(keys.first + keys.count)};
    if (!dn_gathers_keys(attention))
        return reach;
    const uint32_t *chosen = dn_chosen_by(attention, span->first_token + index);
    uint32_t count = 0;
    for (size_t page = reach.first / DN_PAGE_TOKENS; page < dn_pages_for(reach.end); page++)
        count += (uint32_t)__builtin_popcount(chosen[page] & dn_slots_within(reach, page));
    return (dn_reach){reach.first, reach.first + count};
}

void dn_rows_list(dn_row_block *block)
{
    const dn_attention *attention = block->attention;
    size_t heads = attention->heads_per_kv;
    size_t index = block->first_row / heads, head = block->first_row % heads;
    for (size_t row = 0; row < block->rows; index++, head = 0) {
        dn_reach reach = dn_reach_of(attention, block->span, index);
        for (; head < heads && row < block->rows; head++)
            block->scratch->rows[row++] =
                (dn_query_row){(uint32_t)(block->span->first_token + index),
                               (uint32_t)(block->kv_head * heads + head), reach};
    }
    block->tiles = dn_divide_up(block->rows, block->kernels->attention.tile_rows);
    block->tile_rows = dn_divide_up(block->rows, block->tiles);
}

/* What the products leave out of a head's scores or weighted values. */
static float missing_factor(const dn_row_block *block, bool of_values)
{
    const dn_kv *kv = &block->attention->kv;
    return (float)kv->values.shrink * dn_kv_fp8_scale(kv, block->kv_head, of_values);
}

static size_t query_offset(const dn_row_block *block, size_t row)
{
    const dn_query_row *own = &block->scratch->rows[row];
    return own->token * block->attention->query_stride + own->head * block->attention->kv.key_dim;
}

void dn_rows_feed_queries(const dn_row_block *block, dn_range tile)
{
    const dn_attention *attention = block->attention;
    const dn_kv *kv = &attention->kv;
    size_t block_bytes = DN_PAGE_LANES * dn_float_bytes(kv->keys.operand);
    float factor = attention->scale * LOG2_E * missing_factor(block, false);
    char *out = block->scratch->queries + tile.first * dn_kv_blocks(kv->key_dim) * block_bytes;
    for (size_t row = tile.first; row < tile.first + tile.count; row++, out += block_bytes) {
        block->scratch->grids[row] = block->kernels->attention.feed_query(
            out, tile.count * block_bytes, kv->keys.operand,
            attention->query + query_offset(block, row), kv->key_dim, factor);
        /* A head's tokens lie too far apart for the hardware to foresee the next tile's. */
        if (row + tile.count < block->rows)
            dn_prefetch_floats(attention->query + query_offset(block, row + tile.count),
                               kv->key_dim);
    }
}

/* A sink is a key without a value, merged before all others. */
void dn_rows_start_totals(const dn_row_block *block, dn_range rows)
{
    const float *sinks_N = block->attention->sinks_N;
    size_t floats = dn_state_floats(block->attention->kv.value_dim);
    memset(block->scratch->totals + rows.first * floats, 0, rows.count * floats * sizeof(float));
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        float *total = block->scratch->totals + row * floats;
        total[DN_STATE_SHIFT] = DN_NO_SHIFT;
        if (!sinks_N)
            continue;
        float score = sinks_N[block->scratch->rows[row].head] * LOG2_E;
        total[DN_STATE_SHIFT] = rintf(fmaxf(score, DN_NO_SHIFT));
        total[DN_STATE_SUM] = exp2f(score - total[DN_STATE_SHIFT]);
    }
}

void dn_rows_write_outputs(const dn_row_block *block, dn_range rows)
{
    const dn_attention *attention = block->attention;
    const dn_kernels *kernels = block->kernels;
    size_t value_dim = attention->kv.value_dim;
    float factor = missing_factor(block, true);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        float *total = block->scratch->totals + row * dn_state_floats(value_dim);
        float *out_H = total + DN_STATE_VALUES;
        kernels->blend(out_H, factor / total[DN_STATE_SUM], out_H, 0, value_dim);
        if (attention->gate)
            kernels->scale_by_sigmoid(out_H, attention->gate + query_offset(block, row), value_dim);
    }
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        const dn_query_row *own = &block->scratch->rows[row];
        size_t head = attention->first_head + own->head;
        dn_operand_write(
            kernels, &attention->outputs[attention->output_per_head ? head : 0], own->token,
            attention->output_per_head ? 0 : head * value_dim,
            block->scratch->totals + row * dn_state_floats(value_dim) + DN_STATE_VALUES, value_dim);
    }
}
