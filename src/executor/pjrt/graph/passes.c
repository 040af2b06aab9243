/* A forward pass is a call that starts the residual stream, one for each layer, and one that ends
 * it. A layer's text names no weight, so all layers of one kind are compiled once. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <stdlib.h>

static bool is_target(const dn_trace *trace)
{
    return trace->own == &trace->graph->models[DN_TARGET];
}

/* Where the stream lies as it enters a layer. A tap is only the stream in an array of its own. */
static dn_array stream_array(const dn_trace *trace, size_t layer)
{
    const dn_features *reader = trace->graph->reader;
    for (size_t tap = 0; reader && is_target(trace) && tap < reader->tap_count; tap++)
        if (reader->tap_layers[tap] == layer)
            return DN_ARRAY_TAP + tap;
    return DN_ARRAY_STREAM;
}

static dn_hlo_value read_stream(dn_trace *trace, size_t layer)
{
    return dn_trace_read(trace, stream_array(trace, layer),
                         DN_SHAPE(DN_HLO_F32, dn_stream_rows(trace), trace->own->model->width));
}

static dn_hlo_value read_entering(dn_trace *trace, dn_array array)
{
    size_t count = array == DN_ARRAY_ENTERING_TAPS ? trace->graph->reader->tap_count : 1;
    return dn_trace_read(trace, array,
                         DN_SHAPE(DN_HLO_F32, trace->map.rows, count * trace->own->model->width));
}

static void start_stream(dn_trace *trace)
{
    const dn_model *model = trace->own->model;
    dn_hlo_value x_TD = !dn_is_first_stage(trace->graph)
                            ? read_entering(trace, DN_ARRAY_ENTERING_RESIDUAL)
                        : model->encoding.patches.matrix ? dn_emit_patches(trace)
                                                         : dn_emit_embedding(trace);
    x_TD = dn_emit_lookups(trace, x_TD);
    dn_trace_write(trace, stream_array(trace, trace->own->layers.first),
                   dn_emit_split(trace, x_TD));
    dn_emit_turns(trace);
    dn_trace_end_call(trace);
}

/* Gives the next block's input, and changes the stream. */
static dn_hlo_value join(dn_trace *trace, const dn_join_block *block, dn_hlo_value *stream)
{
    dn_hlo_value state_TD = dn_emit_states_read(trace);
    dn_hlo_value normed_TD = dn_emit_norm(trace, block->state_norm, state_TD);
    dn_hlo_value pair =
        dn_hlo_join(dn_emit_norm(trace, block->embedding_norm, *stream), normed_TD, 1);
    if (block->projection.matrix)
        return *stream = dn_emit_linear(trace, block->projection, DN_NO_MEMBER, pair);
    *stream = block->norm_before_residual ? normed_TD : state_TD;
    return pair;
}

/* `output` is summed over the slices, and may be held for the layer's next. */
static dn_hlo_value add_to_stream(dn_trace *trace, const dn_branch *branch, dn_hlo_value stream,
                                  dn_hlo_value output, dn_hlo_value *held)
{
    output = dn_emit_norm(trace, branch->norm, output);
    if (branch->is_held) {
        *held = output;
        return stream;
    }
    if (branch->sum_norm.weight)
        output = dn_emit_norm(trace, branch->sum_norm, dn_hlo_add(output, *held));
    if (branch->scale != 0)
        output = dn_hlo_with("multiply", output, branch->scale);
    return dn_hlo_add(stream, output);
}

static void run_layer(dn_trace *trace, size_t layer)
{
    const dn_layer *blocks = &trace->own->model->layers[layer];
    dn_hlo_value stream = read_stream(trace, layer), input = stream, held = {0};
    for (size_t index = 0; index < blocks->block_count; index++) {
        const dn_model_block *block = &blocks->blocks[index];
        dn_hlo_value output;
        switch (block->kind) {
        case DN_NORM_BLOCK:
            input = dn_emit_whole(trace, dn_emit_norm(trace, block->norm, stream));
            if (trace->own->model->encoding.norms_replace_stream)
                stream = input;
            continue;
        case DN_JOIN_BLOCK:
            input = join(trace, &block->join, &stream);
            continue;
        case DN_ADDEND_BLOCK:
            stream = dn_hlo_add(stream, dn_emit_addend(trace, block->addend));
            continue;
        case DN_SCALE_BLOCK:
            stream = dn_hlo_multiply(stream, dn_emit_vector(trace, block->scale));
            continue;
        case DN_ATTENTION_BLOCK:
            output = dn_emit_attention(trace, &block->attention, layer, input);
            break;
        case DN_LATENT_BLOCK:
            output = dn_emit_latent_attention(trace, &block->latent, layer, input);
            break;
        case DN_DELTA_BLOCK:
            output = dn_emit_delta(trace, &block->delta, layer, input);
            break;
        case DN_MLP_BLOCK:
            output =
                dn_emit_mlp(trace, &block->mlp.weights, block->mlp.activation, DN_NO_MEMBER, input);
            break;
        case DN_EXPERTS_BLOCK:
            output = dn_emit_experts(trace, layer, index, stream, input);
            break;
        case DN_TOKEN_INPUT_BLOCK:
            output = dn_emit_token_input(trace, &block->token_input, stream);
            break;
        }
        if (block->kind != DN_TOKEN_INPUT_BLOCK)
            output = dn_emit_stream_sum(trace, output);
        stream = add_to_stream(trace, &block->branch, stream, output, &held);
    }
    dn_trace_write(trace, stream_array(trace, layer + 1), stream);
    dn_trace_end_call(trace);
}

/* Side by side. Those of earlier stages come with the stream, and those of later ones are zeros. */
static dn_hlo_value collect_taps(dn_trace *trace)
{
    const dn_features *reader = trace->graph->reader;
    dn_range layers = trace->own->layers;
    size_t D = trace->own->model->width;
    dn_hlo_value taps = {0};
    for (size_t i = 0; reader && is_target(trace) && i < reader->tap_count; i++) {
        size_t layer = reader->tap_layers[i];
        dn_hlo_value tap =
            layer < layers.first
                ? dn_hlo_slice(read_entering(trace, DN_ARRAY_ENTERING_TAPS), 1, i * D, D)
            : layer <= layers.first + layers.count
                ? dn_emit_whole(trace, read_stream(trace, layer))
                : dn_hlo_full(&trace->hlo, DN_SHAPE(DN_HLO_F32, trace->map.rows, D), 0);
        taps = i ? dn_hlo_join(taps, tap, 1) : tap;
    }
    return taps;
}

static void end_stream(dn_trace *trace)
{
    size_t end = trace->own->layers.first + trace->own->layers.count;
    dn_hlo_value x_TD = dn_emit_whole(trace, read_stream(trace, end));
    dn_hlo_value taps = collect_taps(trace);
    if (end == trace->own->model->layer_count)
        x_TD = dn_hlo_gather(x_TD, dn_trace_rows(trace, DN_ROW_WANTED));
    if (is_target(trace) && trace->graph->setup.mesh.stages > 1) {
        dn_trace_write(trace, DN_ARRAY_LEAVING_RESIDUAL, x_TD);
        if (taps.hlo)
            dn_trace_write(trace, DN_ARRAY_LEAVING_TAPS, taps);
    } else {
        dn_emit_keeping(trace, x_TD, taps);
    }
    dn_trace_end_call(trace);
}

static void forward(dn_trace *trace)
{
    dn_range layers = trace->own->layers;
    start_stream(trace);
    for (size_t layer = layers.first; layer < layers.first + layers.count; layer++)
        run_layer(trace, layer);
    end_stream(trace);
}

/* A merger is a call of its own, so that the layer before it is like any other. */
static void run_tower(dn_trace *trace)
{
    const dn_model *model = trace->own->model;
    const dn_encoding *encoding = &model->encoding;
    start_stream(trace);
    for (size_t layer = 0; layer <= model->layer_count; layer++) {
        for (size_t i = 0; i < encoding->merger_count; i++) {
            if (encoding->mergers[i].layer != layer)
                continue;
            dn_trace_write(trace, DN_ARRAY_MERGED + i,
                           dn_emit_merger(trace, &encoding->mergers[i], read_stream(trace, layer)));
            dn_trace_end_call(trace);
        }
        if (layer < model->layer_count)
            run_layer(trace, layer);
    }
    dn_hlo_shape shape = DN_SHAPE(DN_HLO_F32, trace->map.rows / encoding->merged,
                                  dn_state_width(model) / encoding->merger_count);
    dn_hlo_value states = dn_trace_read(trace, DN_ARRAY_MERGED, shape);
    for (size_t i = 1; i < encoding->merger_count; i++)
        states = dn_hlo_join(states, dn_trace_read(trace, DN_ARRAY_MERGED + i, shape), 1);
    dn_trace_write(trace, DN_ARRAY_FINAL_STATES, states);
    dn_trace_end_call(trace);
}

/* Each layer of a block draft reads the same context, which stands in for the stream. */
static void cache_context(dn_trace *trace)
{
    const dn_model *model = trace->own->model;
    dn_trace_write(trace, DN_ARRAY_STREAM,
                   dn_emit_norm(trace, model->features.context_norm, dn_emit_states_read(trace)));
    dn_emit_turns(trace);
    dn_trace_end_call(trace);
    for (size_t layer = 0; layer < model->layer_count; layer++) {
        dn_emit_context(trace, layer, read_stream(trace, layer));
        dn_trace_end_call(trace);
    }
}

static void resume(dn_trace *trace)
{
    dn_hlo_value wanted_TD = read_entering(trace, DN_ARRAY_ENTERING_RESIDUAL), taps = {0};
    if (trace->graph->reader)
        taps = read_entering(trace, DN_ARRAY_ENTERING_TAPS);
    dn_emit_keeping(trace, wanted_TD, taps);
    dn_trace_end_call(trace);
}

dunlin_status dn_graph_pass(const dn_pjrt_graph *graph, dn_which_model model, dn_pass_kind kind,
                            size_t size, dn_pass *pass, dunlin_error *error)
{
    *pass = (dn_pass){0};
    dn_trace trace = {graph, &graph->models[model], dn_step_map_for(graph, model, size),
                      .pass = pass};
    switch (kind) {
    case DN_FORWARD_PASS:
        (dn_merges_rows(trace.own->model) ? run_tower : forward)(&trace);
        break;
    case DN_RESUME_PASS:
        resume(&trace);
        break;
    case DN_CONTEXT_PASS:
        cache_context(&trace);
        break;
    case DN_ADAPTER_PASS:
        for (size_t i = 0; i < trace.own->change_count; i++) {
            dn_emit_block_storing(&trace, &trace.own->changes[i]);
            dn_trace_end_call(&trace);
        }
        break;
    case DN_HEAD_PASS:
        if (dn_gives_states(trace.own->model))
            dn_trace_write(&trace, DN_ARRAY_FINAL_STATES, dn_emit_final_states(&trace, size));
        else
            dn_trace_write(&trace, DN_ARRAY_LOGITS, dn_emit_logits(&trace, size));
        dn_trace_end_call(&trace);
        break;
    }
    free(trace.arrays);
    return trace.failed ? dn_fail_memory(error) : DUNLIN_OK;
}
