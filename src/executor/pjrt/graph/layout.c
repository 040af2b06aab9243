#include "executor/pjrt/graph/layout.h"

size_t dn_graph_rows(const dn_pjrt_graph *graph, size_t tokens)
{
    const dn_mesh *mesh = &graph->setup.mesh;
    const dn_model *model = graph->models[DN_TARGET].model;
    if (dn_merges_rows(model))
        return dn_round_up(tokens, model->encoding.merged);
    return mesh->splits_tokens ? dn_round_up(tokens, mesh->slices) : tokens;
}

size_t dn_graph_least_rows(const dn_pjrt_graph *graph)
{
    /* An encoder never decodes, and few images are tiny. */
    enum { SHORT_TEXT = 16, SMALL_IMAGE = 256 };
    const dn_model *model = graph->models[DN_TARGET].model;
    return dn_merges_rows(model)        ? SMALL_IMAGE
           : model->encoding.is_encoder ? SHORT_TEXT
                                        : graph->tuning.least_rows;
}

size_t dn_index_segment(const dn_pjrt_graph *graph, const dn_indexer *indexer, bool single)
{
    /* Each is sorted together with the keys chosen so far, so a smaller one would save little. */
    size_t keys = indexer->chosen * (single ? graph->tuning.single_index_segments : 1);
    return dn_round_up(dn_min(keys, graph->setup.limits.length), graph->tuning.segment);
}

size_t dn_most_step_pages(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens)
{
    dn_step_limits limits = graph->setup.limits;
    return dn_size_product(dn_min(tokens, limits.spans) * graph->models[model].tables.count,
                           dn_pages_for(limits.length));
}

size_t dn_graph_array_count(const dn_pjrt_graph *graph)
{
    return graph->array_count;
}

bool dn_graph_has(const dn_pjrt_graph *graph, dn_which_model model)
{
    return graph->models[model].model != NULL;
}

size_t dn_graph_logit_count(const dn_pjrt_graph *graph, dn_which_model model)
{
    const dn_model *own = graph->models[model].model;
    if (own->borrows_head)
        own = graph->models[DN_TARGET].model;
    return own->weights[own->head].rows.count;
}

dn_hlo_shape dn_lasting_shape(const dn_pjrt_graph *graph, dn_array array)
{
    dn_step_limits limits = graph->setup.limits;
    size_t rows = dn_graph_rows(graph, limits.tokens);
    if (array == DN_ARRAY_FAR_PAGES)
        return DN_SHAPE(DN_HLO_I32, dn_most_step_pages(graph, DN_TARGET, limits.tokens));
    const dn_model *target = graph->models[DN_TARGET].model;
    if (dn_merges_rows(target))
        return DN_SCALAR(DN_HLO_F32);
    if (array == DN_ARRAY_EMBEDDINGS && dn_reads_embeddings(graph))
        return DN_SHAPE(DN_HLO_F32, rows, dn_embedding_width(target));
    if (!dn_is_first_stage(graph))
        return DN_SCALAR(DN_HLO_F32);
    if (array == DN_ARRAY_STATES && graph->reader)
        return DN_SHAPE(DN_HLO_F32, dn_cache_slots(graph) + limits.spans,
                        graph->models[DN_DRAFT].model->width);
    for (dn_which_model which = 0; which < DN_MODELS && dn_graph_has(graph, which); which++) {
        if (array == DN_ARRAY_DRAWN + which)
            return DN_SHAPE(DN_HLO_I32, limits.tokens);
        if (array == DN_ARRAY_WANTED + which)
            return DN_SHAPE(DN_HLO_F32, rows, graph->models[which].model->width);
    }
    return DN_SCALAR(DN_HLO_F32);
}

dn_hlo_type dn_cache_type(const dn_graph_model *own, dn_cache_part part)
{
    dn_float_type type = own->holders.setup.kv_type;
    if (type == DN_F32 || part == DN_CACHE_SCALES)
        return DN_HLO_F32;
    if (type == DN_BF16 || part == DN_CACHE_INDEX_KEYS)
        return DN_HLO_U16;
    return type == DN_FP8 ? DN_HLO_U8 : DN_HLO_I8;
}

dn_hlo_shape dn_cache_shape(const dn_pjrt_graph *graph, const dn_graph_model *own,
                            const dn_cache_place *place, dn_cache_part part)
{
    return DN_SHAPE(dn_cache_type(own, part), dn_cache_slots(graph), place->widths[part]);
}

dn_hlo_shape dn_change_shape(const dn_pjrt_graph *graph, const dn_change_pool *pool, size_t blocks)
{
    bool is_exact = graph->setup.models[DN_TARGET].dtype == DN_DTYPE_FLOAT32;
    return DN_SHAPE(is_exact ? DN_HLO_F32 : DN_HLO_U16, blocks, DN_BLOCK_RANKS,
                    pool->inputs + pool->outputs);
}
