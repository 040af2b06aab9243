/* One thread's work on a block of *rows*. A row is one query head of one token, and the rows of a
 * block share a span and a KV head, so keys and values are read once for all of them. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_ROWS_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_ROWS_H

#include "base/memory.h"
#include "executor/cpu/attention/task.h"

enum { DN_BLOCK_ROWS = 144 };

/* The keys [first, end) that a token can reach. Where chosen keys are gathered, they are numbered
 * from `first` on without gaps. */
typedef struct {
    uint32_t first, end;
} dn_reach;

typedef struct {
    uint32_t token, head;
    dn_reach reach;
} dn_query_row;

typedef struct dn_row_scratch {
    dn_query_row *rows;
    dn_query_grid *grids;
    char *queries, *weights;
    char *gathered, *keys, *values; /* a segment's pages, where they are not read in place */
    float *scores, *parts, *totals;
} dn_row_scratch;

typedef struct {
    const dn_attention *attention;
    const dn_kernels *kernels;
    const dn_row_scratch *scratch;
    const dn_span *span;
    size_t kv_head, first_row, rows;
    size_t tiles, tile_rows; /* the last tile may have fewer */
} dn_row_block;

static inline size_t dn_state_floats(size_t value_dim)
{
    return DN_STATE_VALUES + dn_round_up(value_dim, DN_PAGE_LANES);
}

static inline dn_range dn_rows_of_tile(const dn_row_block *block, size_t tile)
{
    size_t first = tile * block->tile_rows;
    return (dn_range){first, dn_min(block->tile_rows, block->rows - first)};
}

/* Whether a token's chosen keys are copied together, rather than the others masked. That pays when
 * many heads share them, and a block is then one token's. */
static inline bool dn_gathers_keys(const dn_attention *attention)
{
    return attention->chosen && attention->kv.values_in_keys &&
           attention->heads_per_kv <= DN_BLOCK_ROWS;
}

/* A bit for each of a page's slots. */
static inline uint32_t dn_slots_within(dn_reach reach, size_t page)
{
    size_t first = page * DN_PAGE_TOKENS;
    size_t before = dn_min(dn_max(reach.first, first) - first, DN_PAGE_TOKENS);
    size_t end = dn_min(dn_max(reach.end, first) - first, DN_PAGE_TOKENS);
    return (uint32_t)((UINT64_C(1) << end) - (UINT64_C(1) << before));
}

static inline const uint32_t *dn_chosen_by(const dn_attention *attention, size_t token)
{
    return attention->chosen + token * attention->chosen_stride;
}

/* Of the span's token with this index. */
dn_reach dn_reach_of(const dn_attention *attention, const dn_span *span, size_t index);

void dn_row_scratch_lay_out(dn_row_scratch *scratch, size_t key_dim, size_t value_dim,
                            dn_arena *arena);
/* The rest need this first. */
void dn_rows_list(dn_row_block *block);
void dn_rows_feed_queries(const dn_row_block *block, dn_range tile);
void dn_rows_start_totals(const dn_row_block *block, dn_range rows);
void dn_rows_write_outputs(const dn_row_block *block, dn_range rows);

#endif
