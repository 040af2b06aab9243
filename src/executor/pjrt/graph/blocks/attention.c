/* The blocks around paged attention: projections, norms and RoPE. */
#include "executor/pjrt/graph/blocks/blocks.h"

/* What each row's frequencies multiply: [T][1], or with axes [T][dims / 2]. */
static dn_hlo_value places_of(dn_trace *trace, const dn_rope *rope)
{
    if (!rope->axes)
        return dn_hlo_expand(dn_trace_rows(trace, DN_ROW_POSITION), 1);
    dn_hlo_value axes =
        dn_hlo_constant(&trace->hlo, DN_SHAPE(DN_HLO_U8, rope->dims / 2), rope->axes);
    dn_hlo_value places = dn_hlo_expand(dn_trace_rows(trace, DN_ROW_COORDINATE), 1);
    for (size_t axis = 1; axis < DN_ROPE_AXES; axis++) {
        dn_hlo_value own = dn_hlo_expand(dn_trace_rows(trace, DN_ROW_COORDINATE + axis), 1);
        places = dn_hlo_select(dn_hlo_is(axes, "EQ", (double)axis), own, places);
    }
    return places;
}

void dn_emit_turns(dn_trace *trace)
{
    const dn_model *model = trace->own->model;
    for (size_t i = 0; i < model->rope_count; i++) {
        const dn_rope *rope = &model->ropes[i];
        if (!rope->dims)
            continue;
        dn_hlo_shape shape = DN_SHAPE(DN_HLO_F32, rope->short_length ? 2 : 1, rope->dims / 2);
        dn_hlo_value frequencies = dn_hlo_constant(&trace->hlo, shape, rope->frequencies);
        frequencies = dn_hlo_gather(frequencies, dn_trace_rows(trace, DN_ROW_ROPE_TABLE));
        dn_hlo_value angles =
            dn_hlo_multiply(dn_hlo_convert(places_of(trace, rope), DN_HLO_F32), frequencies);
        dn_hlo_value cosines = dn_hlo_unary("cosine", angles);
        dn_hlo_value turns = dn_hlo_join(cosines, dn_hlo_unary("sine", angles), 1);
        dn_trace_write(trace, DN_ARRAY_TURNS + i, dn_hlo_with("multiply", turns, rope->amplitude));
    }
}

dn_hlo_value dn_emit_rope(dn_trace *trace, size_t index, dn_hlo_value x_TNH)
{
    const dn_rope *rope = &trace->own->model->ropes[index];
    size_t T = x_TNH.shape.sizes[0], N = x_TNH.shape.sizes[1], H = x_TNH.shape.sizes[2];
    size_t half = rope->dims / 2;
    if (!half)
        return x_TNH;
    dn_hlo_value turns =
        dn_trace_read(trace, DN_ARRAY_TURNS + index, DN_SHAPE(DN_HLO_F32, T, 2 * half));
    turns = dn_hlo_expand(turns, 1);
    dn_hlo_value cosine = dn_hlo_slice(turns, 2, 0, half),
                 sine = dn_hlo_slice(turns, 2, half, half);

    dn_hlo_value pairs =
        dn_hlo_reshape(dn_hlo_slice(x_TNH, 2, 0, 2 * half),
                       rope->interleaved ? DN_SIZES(T, N, half, 2) : DN_SIZES(T, N, 2, half));
    size_t axis = rope->interleaved ? 3 : 2;
    dn_hlo_value a = dn_hlo_at(pairs, axis, 0), b = dn_hlo_at(pairs, axis, 1);
    dn_hlo_value a_cosine = dn_hlo_multiply(a, cosine), b_cosine = dn_hlo_multiply(b, cosine);
    dn_hlo_value first = dn_hlo_subtract(a_cosine, dn_hlo_multiply(b, sine));
    dn_hlo_value turned = dn_hlo_join(first, dn_hlo_add(b_cosine, dn_hlo_multiply(a, sine)), 2);
    return 2 * half == H ? turned
                         : dn_hlo_join(turned, dn_hlo_slice(x_TNH, 2, 2 * half, H - 2 * half), 2);
}

/* I32 [count]: the numbers in the whole model of this device's query or KV heads. */
static dn_hlo_value own_heads(dn_trace *trace, size_t layer, bool of_keys, size_t count)
{
    const dn_holders *holders = &trace->own->holders;
    int32_t firsts[DN_MAX_RANKS];
    for (size_t device = 0; device < holders->devices; device++) {
        const dn_model *shard = &holders->shards[device % holders->shard_count];
        const dn_attention_block *block = &dn_cached_block(&shard->layers[layer])->attention;
        firsts[device] = (int32_t)(of_keys ? block->first_kv_head : block->first_head);
    }
    dn_hlo_value first = dn_emit_own_number(trace, firsts);
    return dn_hlo_add(first, dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, count), 0));
}

static dn_hlo_value normalise_queries(dn_trace *trace, const dn_attention_block *block,
                                      size_t layer, dn_hlo_value queries)
{
    size_t H = block->head_dim;
    if (!block->norms_span_heads || !block->query_norm.weight)
        return dn_emit_norm(trace, block->query_norm, dn_split_heads(queries, H));
    dn_hlo_value squares =
        dn_emit_sum(dn_hlo_fold("add", dn_hlo_multiply(queries, queries)), dn_slice_peers(trace));
    dn_hlo_value factor = dn_emit_norm_factor(block->query_norm, squares, block->heads * H);
    dn_hlo_value q_TNH = dn_split_heads(dn_hlo_multiply(queries, factor), H);
    dn_hlo_value weight_NH =
        dn_hlo_reshape(dn_emit_vector(trace, block->query_norm.weight), DN_SIZES(block->heads, H));
    dn_hlo_value head_N = own_heads(trace, layer, false, q_TNH.shape.sizes[1]);
    return dn_hlo_multiply(q_TNH, dn_hlo_gather(weight_NH, head_N));
}

static dn_hlo_value normalise_keys(dn_trace *trace, const dn_attention_block *block, size_t layer,
                                   dn_hlo_value keys)
{
    size_t H = block->head_dim, K = trace->own->pages[layer].heads;
    if (!block->norms_span_heads)
        return dn_emit_norm(trace, block->key_norm, dn_split_heads(keys, H));
    dn_hlo_value all_TKH = dn_split_heads(dn_emit_norm(trace, block->key_norm, keys), H);
    if (K == block->kv_heads)
        return all_TKH;
    dn_hlo_value all_KTH = dn_hlo_transpose(all_TKH, "102");
    return dn_hlo_transpose(dn_hlo_gather(all_KTH, own_heads(trace, layer, true, K)), "102");
}

static dn_hlo_value grow(dn_trace *trace, dn_query_growth growth, dn_hlo_value q_TNH)
{
    if (growth.rate == 0)
        return q_TNH;
    dn_hlo_value position_T = dn_hlo_with("maximum", dn_trace_rows(trace, DN_ROW_POSITION), 0);
    position_T = dn_hlo_with("add", dn_hlo_convert(position_T, DN_HLO_U32), growth.lead);
    dn_hlo_value periods_T =
        dn_hlo_convert(dn_hlo_with("divide", position_T, growth.period), DN_HLO_F32);
    dn_hlo_value gain_T =
        dn_hlo_with("multiply", dn_hlo_unary("log_plus_one", periods_T), growth.rate);
    return dn_hlo_scale_by(q_TNH, dn_hlo_expand(dn_hlo_with("add", gain_T, 1), 1));
}

static void cache_heads(dn_trace *trace, const dn_attention_block *block, size_t layer,
                        dn_hlo_value keys, dn_hlo_value values)
{
    dn_hlo_value key_TKH =
        dn_emit_rope(trace, block->rope, normalise_keys(trace, block, layer, keys));
    dn_emit_caching(
        trace, layer, key_TKH,
        dn_emit_norm(trace, block->value_norm, dn_split_heads(values, block->head_dim)));
}

void dn_emit_context(dn_trace *trace, size_t layer, dn_hlo_value x_TD)
{
    const dn_attention_block *block =
        &dn_cached_block(&trace->own->model->layers[layer])->attention;
    dn_hlo_value both[2];
    dn_emit_linears(trace, (dn_linear[]){block->key, block->value}, 2, DN_NO_MEMBER, x_TD, both);
    cache_heads(trace, block, layer, both[0], both[1]);
}

dn_hlo_value dn_emit_attention(dn_trace *trace, const dn_attention_block *block, size_t layer,
                               dn_hlo_value x_TD)
{
    enum { QUERY, GATE, KEY, VALUE, PROJECTIONS };
    size_t H = block->head_dim, T = x_TD.shape.sizes[0], K = trace->own->pages[layer].heads;
    dn_hlo_value projected[PROJECTIONS];
    dn_emit_linears(trace, (dn_linear[]){block->query, block->gate, block->key, block->value},
                    PROJECTIONS, DN_NO_MEMBER, x_TD, projected);
    if (!block->borrows_cache)
        cache_heads(trace, block, layer, projected[KEY], projected[VALUE]);

    dn_hlo_value q_TNH = normalise_queries(trace, block, layer, projected[QUERY]);
    q_TNH = grow(trace, block->growth, dn_emit_rope(trace, block->rope, q_TNH));
    dn_paged_attention attention = {
        .layer = layer,
        .query_TKGH = dn_hlo_reshape(q_TNH, DN_SIZES(T, K, q_TNH.shape.sizes[1] / K, H)),
        .value_dim = H,
        .scale = block->scale,
    };
    if (block->sinks_N)
        attention.sinks_N = dn_emit_vector(trace, block->sinks_N);
    dn_hlo_value out = dn_flatten_heads(dn_emit_paged_attention(trace, &attention));
    if (block->gate.matrix)
        out = dn_emit_gated(out, projected[GATE]);
    return dn_emit_linear(trace, block->output, DN_NO_MEMBER, out);
}

/* Appends the last values of `heads`, which RoPE turns. There may be none. */
static dn_hlo_value with_turned(dn_trace *trace, size_t rope, dn_hlo_value plain,
                                dn_hlo_value heads)
{
    size_t turned = trace->own->model->ropes[rope].dims;
    if (!turned)
        return plain;
    dn_hlo_value last = dn_hlo_slice(heads, 2, heads.shape.sizes[2] - turned, turned);
    return dn_hlo_join(plain, dn_emit_rope(trace, rope, last), 2);
}

/* Queries go to the latent's space and results come back from it, whichever way round the key
 * matrices are held: expanding keys gives the same scores, and would do so in every step. */
dn_hlo_value dn_emit_latent_attention(dn_trace *trace, const dn_latent_block *block, size_t layer,
                                      dn_hlo_value x_TD)
{
    size_t R = block->rank, turned = trace->own->model->ropes[block->rope].dims;
    dn_hlo_value low = x_TD;
    if (block->query_down.matrix)
        low = dn_emit_norm(trace, block->query_norm,
                           dn_emit_linear(trace, block->query_down, DN_NO_MEMBER, x_TD));
    dn_hlo_value q_TNH = dn_split_heads(dn_emit_linear(trace, block->query, DN_NO_MEMBER, low),
                                        block->plain_dim + turned);
    dn_hlo_value key_up = dn_emit_floats(trace, block->key_up_N[0]);
    dn_hlo_value q_TNR = dn_emit_einsum(trace, block->expanded ? "tnh,nhr->tnr" : "tnh,nrh->tnr",
                                        dn_hlo_slice(q_TNH, 2, 0, block->plain_dim), key_up);

    dn_hlo_value both = dn_hlo_expand(dn_emit_linear(trace, block->latent, DN_NO_MEMBER, x_TD), 1);
    dn_hlo_value latent = dn_emit_norm(trace, block->latent_norm, dn_hlo_slice(both, 2, 0, R));
    dn_emit_caching(trace, layer, with_turned(trace, block->rope, latent, both), (dn_hlo_value){0});

    dn_paged_attention attention = {
        .layer = layer,
        .query_TKGH = dn_hlo_expand(with_turned(trace, block->rope, q_TNR, q_TNH), 1),
        .value_dim = R,
        .scale = block->scale,
    };
    if (block->indexer.chosen)
        attention.choice = dn_emit_choice(trace, &block->indexer, layer, low, x_TD);
    dn_hlo_value out_TNR = dn_hlo_at(dn_emit_paged_attention(trace, &attention), 1, 0);
    dn_hlo_value value_up = dn_emit_floats(trace, block->value_up_N[0]);
    dn_hlo_value out_TNH = dn_emit_einsum(trace, "tnr,nhr->tnh", out_TNR, value_up);
    return dn_emit_linear(trace, block->output, DN_NO_MEMBER, dn_flatten_heads(out_TNH));
}
