/* What a stream starts from and ends in: embeddings, a draft's states, and the head. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <math.h>

static dn_which_model which_model(const dn_trace *trace)
{
    return (dn_which_model)(trace->own - trace->graph->models);
}

/* Makes another model's weights the ones that are meant, and gives the model that was. */
static const dn_graph_model *switch_to(dn_trace *trace, dn_which_model model)
{
    const dn_graph_model *before = trace->own;
    trace->own = &trace->graph->models[model];
    return before;
}

static dn_range rows_on(const dn_trace *trace, dn_weight_id id, size_t device)
{
    const dn_holders *holders = &trace->own->holders;
    return holders->shards[device % holders->shard_count].weights[id].rows;
}

static dn_hlo_value resolve_tokens(dn_trace *trace)
{
    dn_hlo_value token_T = dn_trace_rows(trace, DN_ROW_TOKEN);
    dn_hlo_value row_T = dn_hlo_subtract(dn_hlo_number(token_T, DN_DRAWN_TOKEN), token_T);
    dn_hlo_value drawn_T =
        dn_hlo_gather(dn_trace_read_lasting(trace, DN_ARRAY_DRAWN + which_model(trace)), row_T);
    dn_hlo_peers slices = {trace->graph->devices, trace->graph->setup.mesh.slices, 1};
    drawn_T = dn_hlo_slice(dn_hlo_all_gather(drawn_T, slices), 0, 0, trace->map.rows);
    drawn_T = dn_hlo_with("maximum", drawn_T, 0);
    return dn_hlo_select(dn_hlo_is(row_T, "GE", 0), drawn_T, token_T);
}

/* Zeros for a token whose row this device lacks. */
static dn_hlo_value own_rows(dn_trace *trace, dn_weight_id id, dn_hlo_value token_T)
{
    int32_t firsts[DN_MAX_RANKS], counts[DN_MAX_RANKS];
    for (size_t device = 0; device < trace->graph->devices; device++) {
        firsts[device] = (int32_t)rows_on(trace, id, device).first;
        counts[device] = (int32_t)rows_on(trace, id, device).count;
    }
    dn_hlo_value row_T = dn_hlo_subtract(token_T, dn_emit_own_number(trace, firsts));
    dn_hlo_value is_own = dn_hlo_compare(row_T, "LT", dn_emit_own_number(trace, counts));
    is_own = dn_hlo_expand(dn_hlo_and(is_own, dn_hlo_is(row_T, "GE", 0)), 1);
    return dn_hlo_where(is_own, dn_emit_matrix_rows(trace, id, row_T), 0);
}

/* A part of each embedded token's row, and for other tokens `otherwise`. */
static dn_hlo_value given_rows(dn_trace *trace, size_t part, dn_hlo_value otherwise)
{
    size_t D = trace->own->model->width;
    dn_hlo_value is_real = dn_hlo_is(dn_trace_rows(trace, DN_ROW_POSITION), "GE", 0);
    dn_hlo_value is_given =
        dn_hlo_and(is_real, dn_hlo_is(dn_trace_rows(trace, DN_ROW_TOKEN), "EQ", DN_EMBEDDED_TOKEN));
    dn_hlo_value given =
        dn_hlo_slice(dn_trace_read_lasting(trace, DN_ARRAY_EMBEDDINGS), 0, 0, trace->map.rows);
    return dn_hlo_select(dn_hlo_expand(is_given, 1), dn_hlo_slice(given, 1, part * D, D),
                         otherwise);
}

static dn_hlo_value embed(dn_trace *trace, dn_hlo_value token_T)
{
    const dn_graph_model *own =
        switch_to(trace, trace->own->model->borrows_embedding ? DN_TARGET : which_model(trace));
    dn_hlo_value x_TD =
        dn_emit_sum(own_rows(trace, trace->own->model->embedding, token_T), dn_slice_peers(trace));
    trace->own = own;
    if (own->model->embedding_scale != 0)
        x_TD = dn_hlo_with("multiply", x_TD, own->model->embedding_scale);
    return which_model(trace) == DN_DRAFT ? x_TD : given_rows(trace, 0, x_TD);
}

dn_hlo_value dn_emit_embedding(dn_trace *trace)
{
    dn_hlo_value token_T = resolve_tokens(trace), x_TD = embed(trace, token_T);
    if (trace->own->has_token_inputs) {
        token_T = dn_hlo_where(dn_hlo_is(token_T, "NE", DN_EMBEDDED_TOKEN), token_T,
                               trace->own->model->embedded_token);
        dn_trace_write(trace, DN_ARRAY_TOKENS, dn_emit_split(trace, token_T));
        dn_trace_write(trace, DN_ARRAY_FIRST_STREAM, dn_emit_split(trace, x_TD));
    }
    return x_TD;
}

dn_hlo_value dn_emit_addend(dn_trace *trace, size_t number)
{
    dn_hlo_value zero = dn_hlo_full(&trace->hlo, DN_SCALAR(DN_HLO_F32), 0);
    return dn_emit_split(trace, given_rows(trace, number, zero));
}

dn_hlo_value dn_emit_token_input(dn_trace *trace, const dn_token_input_block *block,
                                 dn_hlo_value stream)
{
    dn_hlo_value token_T =
        dn_trace_read(trace, DN_ARRAY_TOKENS, DN_SHAPE(DN_HLO_I32, stream.shape.sizes[0]));
    dn_hlo_value first_TD = dn_trace_read(trace, DN_ARRAY_FIRST_STREAM, stream.shape);
    dn_hlo_value listed =
        dn_hlo_with("multiply", own_rows(trace, block->table, token_T), block->table_scale);
    dn_hlo_value projected = dn_emit_norm(
        trace, block->norm, dn_emit_linear(trace, block->projection, DN_NO_MEMBER, first_TD));
    dn_hlo_value input = dn_hlo_with("multiply", dn_hlo_add(projected, listed), M_SQRT1_2);
    dn_hlo_value gate = dn_emit_linear(trace, block->gate, DN_NO_MEMBER, stream);
    return dn_emit_linear(trace, block->down, DN_NO_MEMBER,
                          dn_emit_activation(block->activation, gate, input));
}

static dn_hlo_value states_from_taps(dn_trace *trace, dn_hlo_value taps)
{
    const dn_features *features = trace->graph->reader;
    const dn_graph_model *target = switch_to(trace, DN_DRAFT);
    taps = dn_emit_norm(trace, features->all_taps_norm, taps);
    dn_hlo_value joined = {0};
    for (size_t i = 0; i < features->tap_count; i++) {
        dn_hlo_value tap = dn_hlo_slice(taps, 1, i * features->tap_width, features->tap_width);
        tap = dn_emit_norm(trace, features->tap_norms[i], tap);
        joined = i ? dn_hlo_join(joined, tap, 1) : tap;
    }
    if (features->mix.matrix)
        joined = dn_emit_linear(trace, features->mix, DN_NO_MEMBER, joined);
    trace->own = target;
    return joined;
}

void dn_emit_keeping(dn_trace *trace, dn_hlo_value wanted_TD, dn_hlo_value taps)
{
    const dn_model *model = trace->own->model;
    dn_array array = DN_ARRAY_WANTED + which_model(trace);
    dn_hlo_value zero = dn_hlo_full(&trace->hlo, DN_SCALAR(DN_HLO_I32), 0);
    dn_trace_update(trace, array,
                    dn_hlo_set_rows(dn_trace_read_lasting(trace, array), zero, wanted_TD));
    if (!taps.hlo && !dn_feeds_back(trace->graph, which_model(trace)))
        return;
    dn_hlo_value state_TD = taps.hlo ? states_from_taps(trace, taps)
                            : model->features.feeds_back_normed
                                ? dn_emit_norm(trace, model->final_norm, wanted_TD)
                                : wanted_TD;
    dn_hlo_value slot_T = dn_trace_rows(trace, taps.hlo ? DN_ROW_STATE : DN_ROW_FEEDBACK);
    dn_hlo_value states = dn_trace_read_lasting(trace, DN_ARRAY_STATES);
    dn_trace_update(trace, DN_ARRAY_STATES, dn_hlo_scatter(states, slot_T, state_TD, NULL));
}

dn_hlo_value dn_emit_states_read(dn_trace *trace)
{
    dn_hlo_value slot_T = dn_trace_rows(trace, DN_ROW_STATE);
    dn_hlo_value state_TD = dn_hlo_gather(dn_trace_read_lasting(trace, DN_ARRAY_STATES), slot_T);
    return dn_hlo_where(dn_hlo_expand(dn_hlo_is(slot_T, "GE", 0), 1), state_TD, 0);
}

dn_hlo_value dn_emit_logits(dn_trace *trace, size_t rows)
{
    dn_hlo_value first = dn_trace_read(trace, DN_ARRAY_WINDOW, DN_SCALAR(DN_HLO_I32));
    dn_hlo_value row = dn_hlo_add(first, dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, rows), 0));
    dn_hlo_value x_TD =
        dn_hlo_gather(dn_trace_read_lasting(trace, DN_ARRAY_WANTED + which_model(trace)), row);
    x_TD = dn_emit_norm(trace, trace->own->model->final_norm, x_TD);

    const dn_graph_model *own =
        switch_to(trace, trace->own->model->borrows_head ? DN_TARGET : which_model(trace));
    dn_weight_id head = trace->own->model->head;
    dn_hlo_peers slices = dn_slice_peers(trace);
    dn_hlo_value parts =
        dn_hlo_all_gather(dn_emit_linear(trace, (dn_linear){head}, DN_NO_MEMBER, x_TD), slices);
    dn_hlo_value logits = {0};
    for (size_t slice = 0; slice < slices.size; slice++) {
        dn_hlo_value part = dn_hlo_slice(parts, 0, slice * rows, rows);
        part = dn_hlo_slice(part, 1, 0, rows_on(trace, head, slice).count);
        logits = slice ? dn_hlo_join(logits, part, 1) : part;
    }
    trace->own = own;
    double cap = own->model->logit_cap;
    if (cap == 0)
        return logits;
    return dn_hlo_with("multiply", dn_hlo_unary("tanh", dn_hlo_with("divide", logits, cap)), cap);
}

dn_hlo_value dn_emit_final_states(dn_trace *trace, size_t rows)
{
    dn_hlo_value wanted_TD = dn_trace_read_lasting(trace, DN_ARRAY_WANTED + DN_TARGET);
    return dn_emit_norm(trace, trace->own->model->final_norm, dn_hlo_slice(wanted_TD, 0, 0, rows));
}
