#include "executor/pjrt/graph/step_array.h"

#include <assert.h>

/* The step's array has room for this many pages of each span, or for one of the longest. */
enum { USUAL_PAGES = 128 };

dn_step_map dn_step_map_for(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens)
{
    dn_step_limits limits = graph->setup.limits;
    dn_step_map map = {.rows = dn_graph_rows(graph, tokens)};
    size_t offset = DN_ROW_FIELDS * map.rows;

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
    graph->lanes = dn_arena_take(arena, tokens, sizeof *graph->lanes);
    graph->rows = dn_arena_take(arena, rows * taps, graph->models[DN_TARGET].model->width * 4);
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

/* Returns the entries of all page tables, which it copies to the far array. */
static size_t fill_rows(dn_pjrt_graph *graph, dn_which_model model, const dn_step *step,
                        size_t rows)
{
    int32_t *out = graph->step;
    size_t pages = 0;
    memset(out, 0xff, DN_ROW_FIELDS * rows * sizeof *out);
    for (size_t s = 0; s < step->span_count; s++) {
        const dn_span *span = &step->spans[s];
        size_t table_pages = dn_span_page_count(span);
        for (size_t i = 0, row = span->first_token; i < span->tokens; i++, row++) {
            out[DN_ROW_TOKEN * rows + row] = step->token_T[row];
            size_t position = span->first_position + i;
            bool sees_ahead = span->sees_until && position >= span->first_key;
            out[DN_ROW_POSITION * rows + row] = (int32_t)position;
            out[DN_ROW_LAST_KEY * rows + row] =
                (int32_t)(sees_ahead ? dn_span_end(span) - 1 : position);
            out[DN_ROW_FIRST_KEY * rows + row] = (int32_t)span->first_key;
            out[DN_ROW_ROPE_TABLE * rows + row] = (int32_t)span->rope_table;
            out[DN_ROW_FIRST_PAGE * rows + row] = (int32_t)pages;
            out[DN_ROW_TABLE_PAGES * rows + row] = (int32_t)table_pages;
            if (graph->reader)
                out[DN_ROW_STATE * rows + row] = state_of(graph, model, step, span, i);
        }
        size_t count = table_pages * graph->models[model].tables.count;
        memcpy(graph->far_pages + pages, dn_span_pages(step, span, 0), count * sizeof(uint32_t));
        pages += count;
    }
    for (size_t i = 0; i < step->wanted_count; i++) {
        out[DN_ROW_WANTED * rows + i] = (int32_t)step->wanted[i];
        if (dn_feeds_back(graph, model))
            out[DN_ROW_FEEDBACK * rows + i] = feedback_slot(graph, step->feedback_slots[i]);
    }
    return pages;
}

static bool copy_embeddings(dn_pjrt_graph *graph, const dn_step *step)
{
    size_t D = graph->models[DN_TARGET].model->width;
    bool any = false;
    for (size_t row = 0; row < step->token_count; row++)
        if (step->token_T[row] == DN_EMBEDDED_TOKEN) {
            memcpy(graph->rows + row * D, step->embeddings + row * D, D * sizeof(float));
            any = true;
        }
    return any;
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
        size_t pages = fill_rows(graph, model, step, map.rows);
        dn_fill_tilings(graph, step, map.tilings);
        memcpy(graph->step + map.pages, graph->far_pages,
               dn_min(pages, map.near_pages) * sizeof(uint32_t));
        DN_TRY(put(to, DN_ARRAY_STEP, DN_SHAPE(DN_HLO_I32, map.length), graph->step));
        if (pages > map.near_pages)
            DN_TRY(put(to, DN_ARRAY_FAR_PAGES, dn_lasting_shape(graph, DN_ARRAY_FAR_PAGES),
                       graph->far_pages));
        if (streams)
            DN_TRY(put_stream(graph, to, step, &streams[replica], map.rows));
        else if (model == DN_TARGET && copy_embeddings(graph, step))
            DN_TRY(put(to, DN_ARRAY_EMBEDDINGS, dn_lasting_shape(graph, DN_ARRAY_EMBEDDINGS),
                       graph->rows));
    }
    return DUNLIN_OK;
}

dunlin_status dn_graph_put_window(const dn_pjrt_graph *graph, size_t first, dn_uploader uploader,
                                  dunlin_error *error)
{
    return put((destination){uploader, {0, graph->devices}, error}, DN_ARRAY_WINDOW,
               DN_SCALAR(DN_HLO_I32), &(int32_t){(int32_t)first});
}
