/* The memory that a graph takes on a device. */
#include "executor/pjrt/graph/step_array.h"

static size_t token_bytes(const dn_graph_model *own, const size_t widths[DN_CACHE_PARTS])
{
    size_t bytes = 0;
    for (dn_cache_part part = 0; part < DN_CACHE_PARTS; part++)
        bytes += widths[part] * dn_hlo_type_bytes(dn_cache_type(own, part));
    return bytes;
}

static size_t slot_floats(const dn_layer_slots *slots)
{
    if (!slots->key_heads)
        return 0;
    dn_hlo_shape state = slots->states.shape, inputs = slots->inputs.shape;
    state.sizes[0] = inputs.sizes[0] = 1;
    return dn_size_sum(dn_hlo_elements(state), dn_hlo_elements(inputs));
}

/* The choices, and the most that a turn takes to match its queries with keys and sort them. */
static size_t indexer_floats(const dn_pjrt_graph *graph, const dn_indexer *indexer,
                             const dn_step_map *map)
{
    size_t chosen = dn_chosen_keys(graph, indexer), most = 0;
    for (dn_tiling_kind kind = DN_SINGLE_TILES; chosen && kind <= DN_WIDE_TILES; kind++) {
        const dn_tiling *tiling = &map->tilings[kind];
        size_t keys = dn_index_segment(graph, indexer, kind == DN_SINGLE_TILES);
        size_t per_query = 2 * indexer->heads * keys + 6 * (chosen + keys);
        most = dn_max(most,
                      tiling->lanes * (tiling->tokens * per_query + 2 * keys * indexer->head_dim));
    }
    return 3 * map->rows * chosen + most;
}

/* What a layer's loops over tiles or runs hold. */
static size_t loop_floats(const dn_pjrt_graph *graph, const dn_graph_model *own, size_t layer,
                          const dn_step_map *map)
{
    const dn_model_block *block = dn_cached_block(&own->holders.shards->layers[layer]);
    if (!block)
        return dn_size_product(slot_floats(&own->slots[layer]),
                               4 * map->tilings[DN_JOINT_RUNS].lanes +
                                   map->tilings[DN_LONE_RUNS].tokens);
    bool latent = block->kind == DN_LATENT_BLOCK;
    size_t heads = latent ? block->latent.heads : block->attention.heads;
    size_t queries = map->tilings[DN_WIDE_TILES].lanes * map->tilings[DN_WIDE_TILES].tokens;
    dn_tiling_kind fullest = own->model->encoding.is_encoder ? DN_WIDE_TILES : DN_SINGLE_TILES;
    size_t cached = map->tilings[fullest].lanes * own->pages[layer].widths[DN_CACHE_VALUES];
    return 3 * graph->tuning.segment * (queries * heads + cached) +
           (latent ? indexer_floats(graph, &block->latent.indexer, map) : 0);
}

/* A generous guess at what XLA takes for the largest bucket. */
static size_t work_floats(const dn_pjrt_graph *graph, dn_which_model which)
{
    const dn_graph_model *own = &graph->models[which];
    const dn_model *model = own->model;
    const dn_mesh *mesh = &graph->setup.mesh;
    dn_step_map map = dn_step_map_for(graph, which, graph->setup.limits.tokens);
    size_t widest = 0, loops = 0;
    for (size_t id = 0; id < model->weight_count; id++) {
        const dn_stack *stack = &own->stacks[id];
        if (stack->role == DN_WEIGHT_LATENT_UP)
            widest = dn_max(widest, stack->members * (stack->rows + stack->columns));
        else if (stack->role != DN_WEIGHT_HEAD && stack->role != DN_WEIGHT_EMBEDDING &&
                 !dn_is_vector(&model->weights[id]))
            widest = dn_max(widest, stack->rows);
    }
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
        loops = dn_max(loops, loop_floats(graph, own, i, &map));
    size_t per_row = 4 * widest + model->width * (8 + DN_MAX_TAPS * (graph->reader != NULL) +
                                                  3 * mesh->replicas + mesh->slices);
    /* A step's embedded rows, beside those of the step before, where they are wider. */
    per_row += 2 * (dn_embedding_width(model) - dn_min(dn_embedding_width(model), model->width));
    return dn_size_sum(dn_size_product(map.rows, per_row),
                       dn_size_sum(loops, 2 * graph->tuning.expanded_values));
}

/* All slots, and what a turn gathers of one input's matrices. */
static size_t adapter_bytes(const dn_pjrt_graph *graph)
{
    const dn_graph_model *own = &graph->models[DN_TARGET];
    size_t all = 0, largest = 0;
    for (size_t i = 0; i < own->change_count; i++) {
        size_t bytes = dn_shape_bytes(dn_change_shape(graph, &own->changes[i], 1));
        all += bytes;
        largest = dn_max(largest, bytes);
    }
    return dn_size_sum(dn_size_product(all, dn_all_blocks(graph)),
                       4 * graph->tuning.adapter_lanes * largest);
}

void dn_graph_footprint(const dn_pjrt_graph *graph, dn_footprint *footprint)
{
    size_t per_token = 0, floats = dn_hlo_elements(dn_lasting_shape(graph, DN_ARRAY_FAR_PAGES));
    size_t per_slot = 0;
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
        for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
            if (!own->pages[i].is_borrowed)
                footprint->token_bytes[which] += token_bytes(own, own->pages[i].widths);
            per_slot = dn_size_sum(per_slot, slot_floats(&own->slots[i]));
        }
        for (size_t i = 0; i < own->place_count; i++)
            per_token += token_bytes(own, own->places[i].widths);
        if (which == DN_DRAFT && graph->reader)
            per_token += own->model->width * sizeof(float);
        floats = dn_size_sum(floats, work_floats(graph, which));
    }
    footprint->page_bytes = per_token * DN_PAGE_TOKENS;
    footprint->slot_bytes = dn_size_product(per_slot, sizeof(float));
    footprint->work_bytes =
        dn_size_sum(dn_size_product(floats, sizeof(float)), adapter_bytes(graph));
}
