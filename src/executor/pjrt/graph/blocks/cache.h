/* What attention and the indexer share: a layer's part of the paged cache, and the loop over the
 * step's tiles of queries. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_CACHE_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_CACHE_H

#include "executor/pjrt/graph/blocks/blocks.h"

/* A layer's cache as the step's rows see it. */
typedef struct {
    dn_trace *trace;
    const dn_layer_pages *pages;
    dn_hlo_value first_key_T, last_key_T;
    dn_hlo_value first_page_T; /* where the row's table for this layer starts */
    dn_hlo_type operand;       /* of products with what it holds */
} dn_cache_view;

/* A turn of the loop over tiles. A query that is not there has row -1, and sees no key. */
typedef struct {
    dn_hlo_value row_BQ, first_key_BQ, last_key_BQ;
    dn_hlo_value first_key_B, last_key_B, first_page_B; /* each with a last axis of 1 */
    dn_hlo_value state[2];
    dn_hlo_loop loop;
} dn_tile_turn;

/* Some keys for each tile of a turn. */
typedef struct {
    dn_hlo_value key_BS;
    dn_hlo_value page_BP, slot_BS; /* where they lie; one of the two */
} dn_key_segment;

/* ---- cache.c ---- */

dn_cache_view dn_view_cache(dn_trace *trace, size_t layer);
/* Stores the bits of each row's values. */
void dn_emit_cache_write(const dn_cache_view *view, dn_cache_part part, dn_hlo_value x_TC);
/* Segments of `size` keys lie at fixed positions, and are numbered from each tile's first. */
dn_key_segment dn_numbered_segment(const dn_cache_view *view, const dn_tile_turn *turn, size_t size,
                                   dn_hlo_value number);
/* Negative keys stand for none. */
dn_key_segment dn_listed_segment(const dn_cache_view *view, const dn_tile_turn *turn,
                                 dn_hlo_value key_BS);
/* [B][S][width], as it is stored, with what this call has written. Slots outside a tile's keys may
 * hold anything. */
dn_hlo_value dn_emit_cache_read(const dn_cache_view *view, dn_cache_part part,
                                const dn_key_segment *segment);

/* ---- tiles.c ---- */

/* Opens the loop, which fills rows of `result`. A query brings `heads` rows to a product. */
void dn_begin_tile_turns(const dn_cache_view *view, const dn_tiling *tiling, size_t heads,
                         dn_hlo_value result, dn_tile_turn *turn);
/* Puts [B][Q][...] at the turn's rows, closes the loop, and gives the result. */
dn_hlo_value dn_end_tile_turns(dn_tile_turn *turn, dn_hlo_value rows);
/* The number of the last segment that any tile of the turn needs. */
dn_hlo_value dn_last_segment(const dn_tile_turn *turn, size_t size);
/* [B][Q][S] */
dn_hlo_value dn_emit_visibility(const dn_tile_turn *turn, dn_hlo_value key_BS);

#endif
