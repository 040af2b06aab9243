/* The loop over a step's tiles of queries, which runs for as long as the step says. */
#include "executor/pjrt/graph/blocks/cache.h"

void dn_begin_tile_turns(const dn_cache_view *view, const dn_tiling *tiling, size_t heads,
                         dn_hlo_value result, dn_tile_turn *turn)
{
    dn_trace *trace = view->trace;
    /* XLA's CPU sums a lone row in another order, so there a query that is absent joins it. */
    size_t Q = trace->graph->is_cpu && tiling->tokens * heads == 1 ? 2 : tiling->tokens;
    turn->state[1] = result;
    dn_hlo_value listed = dn_trace_begin_turns(trace, tiling, turn->state, 2, &turn->loop);
    dn_hlo_value first_row_B = dn_hlo_slice(listed, 1, DN_TILE_FIRST_ROW, 1);
    dn_hlo_value query_Q = dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, Q), 0);
    dn_hlo_value is_real = dn_hlo_compare(query_Q, "LT", dn_hlo_slice(listed, 1, DN_TILE_ROWS, 1));
    turn->row_BQ = dn_hlo_where(is_real, dn_hlo_add(first_row_B, query_Q), -1);
    turn->first_key_BQ =
        dn_hlo_where(is_real, dn_hlo_gather(view->first_key_T, turn->row_BQ), INT32_MAX / 2);
    turn->last_key_BQ = dn_hlo_where(is_real, dn_hlo_gather(view->last_key_T, turn->row_BQ), -1);
    turn->first_key_B = dn_hlo_fold("minimum", turn->first_key_BQ);
    turn->last_key_B = dn_hlo_fold("maximum", turn->last_key_BQ);
    turn->first_page_B = dn_hlo_gather(view->first_page_T, first_row_B);
}

dn_hlo_value dn_end_tile_turns(dn_tile_turn *turn, dn_hlo_value rows)
{
    turn->state[1] = dn_hlo_scatter(turn->state[1], turn->row_BQ, rows, NULL);
    dn_hlo_end_while(turn->loop);
    return turn->state[1];
}

dn_hlo_value dn_last_segment(const dn_tile_turn *turn, size_t size)
{
    dn_hlo_value first = dn_hlo_with("divide", turn->first_key_B, (double)size);
    dn_hlo_value later =
        dn_hlo_subtract(dn_hlo_with("divide", turn->last_key_B, (double)size), first);
    return dn_hlo_reduce("maximum", dn_hlo_at(later, 1, 0), 0);
}

dn_hlo_value dn_emit_visibility(const dn_tile_turn *turn, dn_hlo_value key_BS)
{
    dn_hlo_value first = dn_hlo_expand(turn->first_key_BQ, 2);
    dn_hlo_value last = dn_hlo_expand(turn->last_key_BQ, 2);
    return dn_hlo_is_between(dn_hlo_expand(key_BS, 1), first, last);
}
