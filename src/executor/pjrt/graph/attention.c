/* The blocks around paged attention: projections and RoPE. */
#include "executor/pjrt/graph/blocks.h"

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
        dn_hlo_value position = dn_hlo_convert(dn_trace_rows(trace, DN_ROW_POSITION), DN_HLO_F32);
        dn_hlo_value angles = dn_hlo_multiply(dn_hlo_expand(position, 1), frequencies);
        dn_hlo_value cosines = dn_hlo_unary("cosine", angles);
        dn_hlo_value turns = dn_hlo_join(cosines, dn_hlo_unary("sine", angles), 1);
        dn_trace_write(trace, DN_ARRAY_TURNS + i, dn_hlo_with("multiply", turns, rope->amplitude));
    }
}

/* Turns each head's first values. Interleaved pairs come out as two halves, in queries and keys
 * alike, which changes no score. */
static dn_hlo_value rotate(dn_trace *trace, size_t index, dn_hlo_value x_TNH)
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

static dn_hlo_value split_heads(dn_hlo_value y, size_t H)
{
    return dn_hlo_reshape(y, DN_SIZES(y.shape.sizes[0], y.shape.sizes[1] / H, H));
}

static dn_hlo_value project_output(dn_trace *trace, dn_linear output, dn_hlo_value heads)
{
    size_t T = heads.shape.sizes[0];
    return dn_emit_linear(trace, output, DN_NO_MEMBER,
                          dn_hlo_reshape(heads, DN_SIZES(T, dn_hlo_elements(heads.shape) / T)));
}

dn_hlo_value dn_emit_attention(dn_trace *trace, const dn_attention_block *block, size_t layer,
                               dn_hlo_value x_TD)
{
    size_t H = block->head_dim, T = x_TD.shape.sizes[0], K = trace->own->pages[layer].heads;
    dn_paged_attention attention = {
        .pages = &trace->own->pages[layer],
        .value_dim = H,
        .window = block->window,
        .scale = block->scale,
    };
    dn_hlo_value projected[3];
    dn_emit_linears(trace, (dn_linear[]){block->query, block->key, block->value}, 3, DN_NO_MEMBER,
                    x_TD, projected);
    dn_hlo_value q_TNH = split_heads(projected[0], H), k_TKH = split_heads(projected[1], H);
    attention.value_TKH = split_heads(projected[2], H);
    q_TNH = rotate(trace, block->rope, dn_emit_norm(trace, block->query_norm, q_TNH));
    attention.key_TKH = rotate(trace, block->rope, dn_emit_norm(trace, block->key_norm, k_TKH));
    attention.query_TKGH = dn_hlo_reshape(q_TNH, DN_SIZES(T, K, q_TNH.shape.sizes[1] / K, H));
    if (block->sinks_N)
        attention.sinks_N = dn_emit_vector(trace, block->sinks_N);
    return project_output(trace, block->output, dn_emit_paged_attention(trace, &attention));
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
    dn_hlo_value q_TNH = split_heads(dn_emit_linear(trace, block->query, DN_NO_MEMBER, low),
                                     block->plain_dim + turned);
    dn_hlo_value key_up = dn_emit_floats(trace, block->key_up_N[0]);
    dn_hlo_value q_TNR = dn_emit_einsum(trace, block->expanded ? "tnh,nhr->tnr" : "tnh,nrh->tnr",
                                        dn_hlo_slice(q_TNH, 2, 0, block->plain_dim), key_up);
    dn_hlo_value q_turned =
        rotate(trace, block->rope, dn_hlo_slice(q_TNH, 2, block->plain_dim, turned));

    dn_hlo_value both =
        split_heads(dn_emit_linear(trace, block->latent, DN_NO_MEMBER, x_TD), R + turned);
    dn_hlo_value latent = dn_emit_norm(trace, block->latent_norm, dn_hlo_slice(both, 2, 0, R));
    dn_hlo_value k_turned = rotate(trace, block->rope, dn_hlo_slice(both, 2, R, turned));

    dn_paged_attention attention = {
        .pages = &trace->own->pages[layer],
        .value_dim = R,
        .scale = block->scale,
    };
    attention.query_TKGH = dn_hlo_expand(dn_hlo_join(q_TNR, q_turned, 2), 1);
    attention.key_TKH = dn_hlo_join(latent, k_turned, 2);
    dn_hlo_value out_TNR = dn_hlo_at(dn_emit_paged_attention(trace, &attention), 1, 0);
    dn_hlo_value value_up = dn_emit_floats(trace, block->value_up_N[0]);
    return project_output(trace, block->output,
                          dn_emit_einsum(trace, "tnr,nhr->tnh", out_TNR, value_up));
}
