/* The memory that a graph takes on a device. */
#include "executor/pjrt/graph/layout.h"

static size_t slot_bytes(const dn_graph_model *own, const dn_cache_place *place)
{
    dn_float_type type = own->holders.setup.kv_type;
    return !place ? 0
                  : place->width * dn_float_bytes(type) +
                        (type == DN_I8 ? 2 * place->heads * sizeof(float) : 0);
}

/* A generous guess at what XLA takes for the largest bucket. */
static size_t work_floats(const dn_pjrt_graph *graph, const dn_graph_model *own)
{
    const dn_model *model = own->model;
    const dn_graph_tuning *tuning = &graph->tuning;
    const dn_mesh *mesh = &graph->setup.mesh;
    size_t widest = 0, heads = 0, cached = 0;
    for (size_t id = 0; id < model->weight_count; id++) {
        const dn_stack *stack = &own->stacks[id];
        if (model->weights[id].role == DN_WEIGHT_LATENT_UP)
            widest = dn_max(widest, stack->members * (stack->rows + stack->columns));
        else if (id != model->head && id != model->embedding)
            widest = dn_max(widest, stack->rows);
    }
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_model_block *block = dn_cached_block(&own->holders.shards->layers[i]);
        if (!block)
            continue;
        heads = dn_max(heads, block->kind == DN_LATENT_BLOCK ? block->latent.heads
                                                             : block->attention.heads);
        cached = dn_max(cached, own->pages[i].place->width);
    }
    size_t rows = dn_graph_rows(graph, graph->setup.limits.tokens);
    size_t queries = dn_min(rows, tuning->wide_lanes * tuning->wide_queries);
    size_t per_row = 4 * widest + model->width * (8 + DN_MAX_TAPS * (graph->reader != NULL) +
                                                  3 * mesh->replicas + mesh->slices);
    return dn_size_sum(
        dn_size_product(rows, per_row),
        tuning->segment * (3 * queries * heads + 3 * dn_min(rows, tuning->single_lanes) * cached) +
            2 * tuning->expanded_values);
}

void dn_graph_footprint(const dn_pjrt_graph *graph, dn_footprint *footprint)
{
    size_t per_token = 0, floats = dn_hlo_elements(dn_lasting_shape(graph, DN_ARRAY_FAR_PAGES));
    footprint->feed = "f32";
    memset(footprint->part_bytes, 0, sizeof footprint->part_bytes);
    for (dn_which_model which = 0; which < DN_MODELS; which++) {
        const dn_graph_model *own = &graph->models[which];
        size_t *bytes = &footprint->weight_bytes[which];
        *bytes = footprint->token_bytes[which] = 0;
        if (!own->model)
            continue;
        for (size_t id = 0; id < own->model->weight_count; id++) {
            const dn_stack *stack = &own->stacks[id];
            *bytes = dn_size_sum(*bytes, dn_stack_bytes(stack));
            if (which == DN_DRAFT || !stack->members)
                continue;
            size_t *part = &footprint->part_bytes[own->model->weights[id].part];
            *part = dn_size_sum(*part, dn_stack_bytes(stack));
            if (stack->operand != DN_HLO_F32)
                footprint->feed = stack->operand == DN_HLO_F16 ? "f16" : "bf16";
        }
        for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
            footprint->token_bytes[which] += slot_bytes(own, own->pages[i].place);
        for (size_t i = 0; i < own->place_count; i++)
            per_token += slot_bytes(own, &own->places[i]);
        if (which == DN_DRAFT && graph->reader)
            per_token += own->model->width * sizeof(float);
        floats = dn_size_sum(floats, work_floats(graph, own));
    }
    footprint->page_bytes = per_token * DN_PAGE_TOKENS;
    footprint->work_bytes = dn_size_product(floats, sizeof(float));
}
