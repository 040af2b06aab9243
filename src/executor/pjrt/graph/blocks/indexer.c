/* Chooses the keys of sparse attention. A tile's queries score a segment of index keys at a time,
 * and a stable sort merges it into the best so far. So of equal scores the earlier key stays. */
#include "executor/pjrt/graph/blocks/cache.h"

#include <math.h>

typedef struct {
    dn_cache_view view;
    size_t chosen;
    dn_hlo_value query_TNH, weight_TN;
} indexing;

/* The inner loop's state. Scores and keys are [B][Q][chosen], the best first. */
enum { SEGMENT, SCORES, KEYS, BEST };

static dn_hlo_type key_type(const dn_trace *trace)
{
    return trace->own->holders.setup.kv_type == DN_F32 ? DN_HLO_F32 : DN_HLO_BF16;
}

static void cache_keys(const dn_cache_view *view, const dn_indexer *indexer, dn_hlo_value x_TD)
{
    dn_trace *trace = view->trace;
    dn_hlo_value key_TH = dn_emit_linear(trace, indexer->key, DN_NO_MEMBER, x_TD);
    key_TH = dn_emit_norm(trace, indexer->key_norm, key_TH);
    key_TH = dn_hlo_at(dn_emit_rope(trace, indexer->rope, dn_hlo_expand(key_TH, 1)), 1, 0);
    dn_emit_cache_write(view, DN_CACHE_INDEX_KEYS, dn_hlo_convert(key_TH, key_type(trace)));
}

static void merge_segment(const indexing *job, const dn_tile_turn *turn, size_t S,
                          dn_hlo_value query_BMH, dn_hlo_value weight_BQN, dn_hlo_value *best)
{
    dn_trace *trace = job->view.trace;
    const uint32_t *sizes = weight_BQN.shape.sizes;
    size_t B = sizes[0], Q = sizes[1], N = sizes[2];
    dn_key_segment segment = dn_numbered_segment(&job->view, turn, S, best[SEGMENT]);
    dn_hlo_value key_BSH = dn_emit_cache_read(&job->view, DN_CACHE_INDEX_KEYS, &segment);
    key_BSH = dn_hlo_convert(dn_hlo_bitcast(key_BSH, key_type(trace)), job->view.operand);
    dn_hlo_value match_BQNS = dn_hlo_reshape(
        dn_emit_einsum(trace, "bmh,bsh->bms", query_BMH, key_BSH), DN_SIZES(B, Q, N, S));
    match_BQNS = dn_hlo_with("maximum", match_BQNS, 0);
    dn_hlo_value score_BQS =
        dn_emit_choosable(dn_hlo_reduce("add", dn_hlo_scale_by(match_BQNS, weight_BQN), 2));
    score_BQS = dn_hlo_where(dn_emit_visibility(turn, segment.key_BS), score_BQS, -INFINITY);

    dn_hlo_value key_BQS = dn_hlo_broadcast(dn_hlo_expand(segment.key_BS, 1), DN_SIZES(B, Q, S));
    dn_hlo_value both[2];
    both[0] = dn_hlo_join(best[SCORES], score_BQS, 2);
    both[1] = dn_hlo_join(best[KEYS], key_BQS, 2);
    dn_hlo_sort(both, DN_COUNT(both), "GT");
    best[SCORES] = dn_hlo_slice(both[0], 2, 0, job->chosen);
    best[KEYS] = dn_hlo_slice(both[1], 2, 0, job->chosen);
    best[SEGMENT] = dn_hlo_with("add", best[SEGMENT], 1);
}

/* Nothing is scored in a turn whose queries may all see all their keys. */
static dn_hlo_value choose_for_tiles(const indexing *job, const dn_tile_turn *turn, size_t S)
{
    dn_hlo *hlo = &job->view.trace->hlo;
    size_t B = turn->row_BQ.shape.sizes[0], Q = turn->row_BQ.shape.sizes[1];
    const uint32_t *sizes = job->query_TNH.shape.sizes;
    dn_hlo_value query_BMH = dn_hlo_reshape(dn_hlo_gather(job->query_TNH, turn->row_BQ),
                                            DN_SIZES(B, Q * sizes[1], sizes[2]));
    dn_hlo_value weight_BQN = dn_hlo_gather(job->weight_TN, turn->row_BQ);
    dn_hlo_value chooses_BQ = dn_hlo_is(dn_hlo_subtract(turn->last_key_BQ, turn->first_key_BQ),
                                        "GE", (double)job->chosen);
    dn_hlo_value any = dn_hlo_reduce("or", dn_hlo_reshape(chooses_BQ, DN_SIZES(B * Q)), 0);
    dn_hlo_value last_segment = dn_hlo_where(any, dn_last_segment(turn, S), -1);

    dn_hlo_value best[BEST];
    best[SEGMENT] = dn_hlo_number(last_segment, 0);
    best[SCORES] = dn_hlo_full(hlo, DN_SHAPE(DN_HLO_F32, B, Q, job->chosen), -INFINITY);
    best[KEYS] = dn_hlo_full(hlo, DN_SHAPE(DN_HLO_I32, B, Q, job->chosen), -1);
    dn_hlo_loop loop = dn_hlo_while(best, BEST);
    dn_hlo_do(dn_hlo_compare(best[SEGMENT], "LE", last_segment));
    merge_segment(job, turn, S, query_BMH, weight_BQN, best);
    dn_hlo_end_while(loop);

    dn_hlo_value all = dn_hlo_iota(hlo, best[KEYS].shape, 2);
    all = dn_hlo_add(all, dn_hlo_expand(turn->first_key_BQ, 2));
    return dn_hlo_select(dn_hlo_expand(chooses_BQ, 2), best[KEYS], all);
}

dn_hlo_value dn_emit_choice(dn_trace *trace, const dn_indexer *indexer, size_t layer,
                            dn_hlo_value low_rank, dn_hlo_value x_TD)
{
    size_t chosen = dn_chosen_keys(trace->graph, indexer);
    dn_hlo_shape shape = DN_SHAPE(DN_HLO_I32, trace->map.rows, chosen);
    if (indexer->reuses)
        return dn_trace_read(trace, DN_ARRAY_CHOICE, shape);
    indexing job = {dn_view_cache(trace, layer), chosen};
    cache_keys(&job.view, indexer, x_TD);
    dn_hlo_value queries = dn_emit_linear(trace, indexer->query, DN_NO_MEMBER, low_rank);
    job.query_TNH = dn_emit_rope(trace, indexer->rope, dn_split_heads(queries, indexer->head_dim));
    job.weight_TN = dn_emit_linear(trace, indexer->weights, DN_NO_MEMBER, x_TD);

    dn_hlo_value choice = dn_hlo_full(&trace->hlo, shape, -1);
    for (dn_tiling_kind kind = DN_SINGLE_TILES; kind <= DN_WIDE_TILES; kind++) {
        if (!trace->map.tilings[kind].capacity)
            continue;
        dn_tile_turn turn;
        dn_begin_tile_turns(&job.view, &trace->map.tilings[kind], indexer->heads, choice, &turn);
        size_t S = dn_index_segment(trace->graph, indexer, kind == DN_SINGLE_TILES);
        choice = dn_end_tile_turns(&turn, choose_for_tiles(&job, &turn, S));
    }
    dn_trace_write(trace, DN_ARRAY_CHOICE, choice);
    return choice;
}
