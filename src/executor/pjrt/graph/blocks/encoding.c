/* What only an encoder's stream starts from and ends in. */
#include "executor/pjrt/graph/blocks/blocks.h"

dn_hlo_value dn_emit_patches(dn_trace *trace)
{
    const dn_model *model = trace->own->model;
    dn_hlo_shape shape = DN_SHAPE(DN_HLO_F32, trace->map.rows, dn_embedding_width(model));
    return dn_emit_linear(trace, model->encoding.patches, DN_NO_MEMBER,
                          dn_trace_read(trace, DN_ARRAY_EMBEDDINGS, shape));
}

dn_hlo_value dn_emit_lookups(dn_trace *trace, dn_hlo_value x_TD)
{
    const dn_encoding *encoding = &trace->own->model->encoding;
    for (size_t i = 0; i < encoding->lookup_count; i++) {
        dn_hlo_value row_T = dn_trace_rows(trace, DN_ROW_LOOKUP + i);
        dn_hlo_value factor_T = dn_hlo_bitcast(dn_trace_rows(trace, DN_ROW_FACTOR + i), DN_HLO_F32);
        dn_hlo_value rows = dn_emit_matrix_rows(trace, encoding->lookups[i], row_T);
        x_TD = dn_hlo_add(x_TD, dn_hlo_scale_by(rows, factor_T));
    }
    return x_TD;
}

/* Adds the rows in their order, which a reduction would leave to the compiler. */
static dn_hlo_value average(dn_hlo_value groups)
{
    size_t count = groups.shape.sizes[1];
    dn_hlo_value sum = dn_hlo_at(groups, 1, 0);
    for (size_t i = 1; i < count; i++)
        sum = dn_hlo_add(sum, dn_hlo_at(groups, 1, i));
    return dn_hlo_with("divide", sum, (double)count);
}

dn_hlo_value dn_emit_merger(dn_trace *trace, const dn_merger *merger, dn_hlo_value x_TD)
{
    size_t T = x_TD.shape.sizes[0], D = x_TD.shape.sizes[1];
    size_t merged = trace->own->model->encoding.merged;
    dn_hlo_value groups = dn_hlo_reshape(dn_emit_norm(trace, merger->row_norm, x_TD),
                                         DN_SIZES(T / merged, merged, D));
    dn_hlo_value x = merger->averages ? average(groups) : dn_flatten_heads(groups);
    if (merger->gain) {
        x = dn_hlo_multiply(x, dn_emit_vector(trace, merger->gain));
        x = dn_hlo_add(x, dn_emit_vector(trace, merger->lift));
    }
    x = dn_emit_norm(trace, merger->norm, x);
    if (!merger->up.matrix)
        return dn_emit_linear(trace, merger->down, DN_NO_MEMBER, x);
    return dn_emit_mlp(trace, &(dn_mlp){.up = merger->up, .down = merger->down}, merger->activation,
                       DN_NO_MEMBER, x);
}
