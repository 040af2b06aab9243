#include "executor/pjrt/graph/step_array.h"

#include <assert.h>

/* The step's array has room for this many pages of each span, or for one of the longest. */
enum { USUAL_PAGES = 128 };

static bool has_field(const dn_pjrt_graph *graph, dn_which_model which, dn_row_field field)
{
    const dn_model *model = graph->models[which].model;
    if (field >= DN_ROW_LOOKUP)
        return (field - DN_ROW_LOOKUP) % DN_MAX_LOOKUPS < model->encoding.lookup_count;
    if (field >= DN_ROW_COORDINATE)
        return dn_has_rope_axes(model);
    if (field == DN_ROW_ADAPTER)
        return graph->models[which].change_count > 0;
    return field < DN_ROW_SPAN_START || model->encoding.is_encoder;
}

dn_step_map dn_step_map_for(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens)
{
    dn_step_limits limits = graph->setup.limits;
    dn_step_map map = {.rows = dn_graph_rows(graph, tokens)};
    for (dn_row_field field = 0; field < DN_ROW_FIELDS; field++)
        map.fields[field + 1] = map.fields[field] + (has_field(graph, model, field) ? map.rows : 0);
    size_t offset = map.fields[DN_ROW_FIELDS];

    dn_plan_tilings(graph, model, tokens, map.tilings);
    for (dn_tiling *tiling = map.tilings; tiling < map.tilings + DN_TILINGS; tiling++) {
        tiling->offset = offset;
        offset += 1 + tiling->fields * tiling->capacity;
    }

    size_t most = dn_most_step_pages(graph, model, tokens);
    size_t usual = dn_max(dn_min(tokens, limits.spans) * USUAL_PAGES, dn_pages_for(limits.length));
    map.pages = offset;
    map.near_pages = dn_max(dn_min(most, usual * graph->models[model].tables.count), 1);
    map.has_far_pages = map.near_pages < most;
    map.length = map.pages + map.near_pages;
    return map;
}

void dn_lay_out_steps(dn_pjrt_graph *graph, dn_arena *arena)
{
    size_t tokens = graph->setup.limits.tokens, rows = dn_graph_rows(graph, tokens);
    const dn_graph_tuning *tuning = &graph->tuning;
    size_t length = 0;
    for (dn_which_model which = 0; which < DN_MODELS && dn_graph_has(graph, which); which++)
        length = dn_max(length, dn_step_map_for(graph, which, tokens).length);
    /* A smaller bucket may have up to a turn's worth of tiles more. */
    length += DN_TILE_FIELDS * (tuning->single_lanes + tuning->wide_lanes);
    size_t taps = graph->reader && graph->setup.mesh.stages > 1 ? graph->reader->tap_count : 1;
    graph->step = dn_arena_take(arena, length, sizeof *graph->step);
    graph->far_pages =
        dn_arena_take(arena, dn_most_step_pages(graph, DN_TARGET, tokens), sizeof(uint32_t));
    graph->lanes = dn_arena_take(arena, dn_max(tokens, dn_all_blocks(graph)), sizeof *graph->lanes);
    dn_lay_out_adapters(graph, arena);
    const dn_model *target = graph->models[DN_TARGET].model;
    graph->rows = dn_arena_take(
        arena, rows, dn_max(taps * target->width, dn_embedding_width(target)) * sizeof(float));
}

/* In the first table, or -1. */
static int32_t slot_at(const dn_step *step, const dn_span *span, size_t position)
{
    uint32_t page = dn_span_pages(step, span, 0)[position / DN_PAGE_TOKENS];
    return page == UINT32_MAX ? -1 : (int32_t)(page * DN_PAGE_TOKENS + position % DN_PAGE_TOKENS);
}

static int32_t feedback_slot(const dn_pjrt_graph *graph, size_t slot)
{
    return slot < graph->setup.limits.spans ? (int32_t)(dn_cache_slots(graph) + slot) : -1;
}

static int32_t state_of(const dn_pjrt_graph *graph, dn_which_model model, const dn_step *step,
                        const dn_span *span, size_t index)
{
    size_t position = span->first_position + index;
    if (model == DN_TARGET)
        return slot_at(step, span, position);
    if (graph->reader->block_size && !step->context_only)
        return -1;
    int32_t state = step->state_T[span->first_token + index];
    return state >= 0                             ? feedback_slot(graph, (size_t)state)
           : state == DN_TARGET_STATE && position ? slot_at(step, span, position - 1)
                                                  : -1;
}

static void set_field(dn_pjrt_graph *graph, const dn_step_map *map, dn_row_field field, size_t row,
                      int64_t value)
{
    if (map->fields[field] < map->fields[field + 1])
        graph->step[map->fields[field] + row] = (int32_t)value;
}

static void fill_inputs(dn_pjrt_graph *graph, const dn_model *model, const dn_step *step,
                        const dn_step_map *map, size_t row, int64_t position)
{
    size_t lookups = model->encoding.lookup_count;
    set_field(graph, map, DN_ROW_TOKEN, row, step->token_T[row]);
    for (size_t axis = 0; dn_has_rope_axes(model) && axis < DN_ROPE_AXES; axis++)
        set_field(graph, map, DN_ROW_COORDINATE + axis, row,
                  step->coordinates_T3 ? step->coordinates_T3[row * DN_ROPE_AXES + axis]
                                       : position);
    for (size_t i = 0; i < lookups; i++) {
        const dn_lookup *lookup = &step->lookups_TL[row * lookups + i];
        set_field(graph, map, DN_ROW_LOOKUP + i, row, lookup->row);
        memcpy(graph->step + map->fields[DN_ROW_FACTOR + i] + row, &lookup->factor, sizeof(float));
    }
}

static void fill_span(dn_pjrt_graph *graph, dn_which_model model, const dn_step *step,
                      const dn_step_map *map, const dn_span *span, size_t first_page)
{
    for (size_t i = 0, row = span->first_token; i < span->tokens; i++, row++) {
        int64_t position = span->first_position + (int64_t)i;
        bool sees_ahead = span->sees_until > position && position >= span->first_key;
        fill_inputs(graph, graph->models[model].model, step, map, row, position);
        set_field(graph, map, DN_ROW_POSITION, row, position);
        set_field(graph, map, DN_ROW_LAST_KEY, row, sees_ahead ? span->sees_until - 1 : position);
        set_field(graph, map, DN_ROW_FIRST_KEY, row, span->first_key);
        set_field(graph, map, DN_ROW_ROPE_TABLE, row, span->rope_table);
        set_field(graph, map, DN_ROW_FIRST_PAGE, row, (int64_t)first_page);
        set_field(graph, map, DN_ROW_TABLE_PAGES, row, (int64_t)dn_span_page_count(span));
        set_field(graph, map, DN_ROW_ADAPTER, row, span->adapter);
        set_field(graph, map, DN_ROW_SPAN_START, row, span->first_position);
        set_field(graph, map, DN_ROW_SPAN_LAST, row, (int64_t)dn_span_end(span) - 1);
        if (graph->reader)
            set_field(graph, map, DN_ROW_STATE, row, state_of(graph, model, step, span, i));
    }
}

/* Returns the entries of all page tables, which it copies to the far array. */
static size_t fill_rows(dn_pjrt_graph *graph, dn_which_model model, const dn_step *step,
                        const dn_step_map *map)
{
    size_t pages = 0;
    memset(graph->step, 0xff, map->fields[DN_ROW_FIELDS] * sizeof *graph->step);
    for (size_t s = 0; s < step->span_count; s++) {
        const dn_span *span = &step->spans[s];
        fill_span(graph, model, step, map, span, pages);
        size_t count = dn_span_page_count(span) * graph->models[model].tables.count;
        memcpy(graph->far_pages + pages, dn_span_pages(step, span, 0), count * sizeof(uint32_t));
        pages += count;
    }
    for (size_t i = 0; i < step->wanted_count; i++) {
        set_field(graph, map, DN_ROW_WANTED, i, step->wanted[i]);
        if (dn_feeds_back(graph, model))
            set_field(graph, map, DN_ROW_FEEDBACK, i,
                      feedback_slot(graph, step->feedback_slots[i]));
    }
    return pages;
}

typedef struct {
    dn_uploader uploader;
    dn_range devices;
    dunlin_error *error;
} destination;

static dunlin_status put(destination to, dn_array array, dn_hlo_shape shape, const void *values)
{
    return to.uploader.put(to.uploader.context, to.devices, array, shape, values, to.error);
}

static dunlin_status put_rows(dn_pjrt_graph *graph, destination to, dn_array array,
                              dn_hlo_shape shape, const float *values, size_t rows)
{
    if (rows)
        memcpy(graph->rows, values, rows * shape.sizes[1] * sizeof *values);
    return put(to, array, shape, graph->rows);
}

static dunlin_status put_stream(dn_pjrt_graph *graph, destination to, const dn_step *step,
                                const dn_stream *stream, size_t rows)
{
    size_t D = graph->models[DN_TARGET].model->width;
    DN_TRY(put_rows(graph, to, DN_ARRAY_ENTERING_RESIDUAL, DN_SHAPE(DN_HLO_F32, rows, D),
                    stream->residual_TD,
                    dn_is_first_stage(graph) ? step->wanted_count : step->token_count));
    if (!graph->reader)
        return DUNLIN_OK;
    return put_rows(graph, to, DN_ARRAY_ENTERING_TAPS,
                    DN_SHAPE(DN_HLO_F32, rows, graph->reader->tap_count * D), stream->taps,
                    step->token_count);
}

/* Every step of a tower has such rows, so they are of its bucket's size. Other models keep the last
 * that came. */
static dunlin_status put_embeddings(dn_pjrt_graph *graph, destination to, const dn_step *step,
                                    size_t rows)
{
    const dn_model *model = graph->models[DN_TARGET].model;
    size_t width = dn_embedding_width(model);
    if (dn_merges_rows(model))
        return put_rows(graph, to, DN_ARRAY_EMBEDDINGS, DN_SHAPE(DN_HLO_F32, rows, width),
                        step->embeddings, step->token_count);
    bool any = false;
    for (size_t row = 0; row < step->token_count; row++)
        if (step->token_T[row] == DN_EMBEDDED_TOKEN) {
            memcpy(graph->rows + row * width, step->embeddings + row * width,
                   width * sizeof(float));
            any = true;
        }
    return any ? put(to, DN_ARRAY_EMBEDDINGS, dn_lasting_shape(graph, DN_ARRAY_EMBEDDINGS),
                     graph->rows)
               : DUNLIN_OK;
}

dunlin_status dn_graph_put_steps(dn_pjrt_graph *graph, dn_which_model model, size_t size,
                                 const dn_step *steps, const dn_stream *streams,
                                 dn_uploader uploader, dunlin_error *error)
{
    const dn_mesh *mesh = &graph->setup.mesh;
    dn_step_map map = dn_step_map_for(graph, model, size);
    for (size_t replica = 0; replica < mesh->replicas; replica++) {
        const dn_step *step = &steps[replica];
        destination to = {uploader, {replica * mesh->slices, mesh->slices}, error};
        assert(step->token_count <= size);
        size_t pages = fill_rows(graph, model, step, &map);
        dn_fill_tilings(graph, step, map.tilings);
        memcpy(graph->step + map.pages, graph->far_pages,
               dn_min(pages, map.near_pages) * sizeof(uint32_t));
        DN_TRY(put(to, DN_ARRAY_STEP, DN_SHAPE(DN_HLO_I32, map.length), graph->step));
        if (pages > map.near_pages)
            DN_TRY(put(to, DN_ARRAY_FAR_PAGES, dn_lasting_shape(graph, DN_ARRAY_FAR_PAGES),
                       graph->far_pages));
        if (streams)
            DN_TRY(put_stream(graph, to, step, &streams[replica], map.rows));
        bool resumes = streams && dn_is_first_stage(graph);
        if (model == DN_TARGET && !resumes && dn_reads_embeddings(graph))
            DN_TRY(put_embeddings(graph, to, step, map.rows));
    }
    return DUNLIN_OK;
}

dunlin_status dn_graph_put_window(const dn_pjrt_graph *graph, size_t first, dn_uploader uploader,
                                  dunlin_error *error)
{
    return put((destination){uploader, {0, graph->devices}, error}, DN_ARRAY_WINDOW,
               DN_SCALAR(DN_HLO_I32), &(int32_t){(int32_t)first});
}
