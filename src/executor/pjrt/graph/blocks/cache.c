/* Writes and reads a layer's part of the paged cache. A layer with several places gives each an
 * equal share of a token's columns. */
#include "executor/pjrt/graph/blocks/cache.h"

static void find_keys(dn_cache_view *view, const dn_model_block *block)
{
    dn_sight sight = block->kind == DN_ATTENTION_BLOCK ? block->attention.sight : DN_SEES_EARLIER;
    if (sight == DN_SEES_OWN_SPAN) {
        view->first_key_T = dn_trace_rows(view->trace, DN_ROW_SPAN_START);
        view->last_key_T = dn_trace_rows(view->trace, DN_ROW_SPAN_LAST);
        return;
    }
    dn_hlo_value position_T = dn_trace_rows(view->trace, DN_ROW_POSITION);
    dn_hlo_value first_T = dn_trace_rows(view->trace, DN_ROW_FIRST_KEY);
    size_t window =
        block->kind == DN_ATTENTION_BLOCK ? dn_min(block->attention.window, INT32_MAX) : 0;
    if (window) {
        dn_hlo_value behind_T = block->attention.chunked
                                    ? dn_hlo_with("remainder", position_T, (double)window)
                                    : dn_hlo_number(position_T, (double)window - 1);
        first_T = dn_hlo_maximum(first_T, dn_hlo_subtract(position_T, behind_T));
    }
    /* Positions before a span's first key see only themselves. */
    view->first_key_T = dn_hlo_minimum(first_T, position_T);
    view->last_key_T =
        sight == DN_SEES_AHEAD ? dn_trace_rows(view->trace, DN_ROW_LAST_KEY) : position_T;
}

dn_cache_view dn_view_cache(dn_trace *trace, size_t layer)
{
    const dn_model_setup *setup = &trace->own->holders.setup;
    bool is_exact = setup->dtype == DN_DTYPE_FLOAT32 || setup->kv_type == DN_F32;
    dn_cache_view view = {trace, &trace->own->pages[layer],
                          .operand = is_exact ? DN_HLO_F32 : DN_HLO_BF16};
    find_keys(&view, dn_cached_block(&trace->own->model->layers[layer]));
    dn_hlo_value table = dn_trace_read(trace, view.pages->table_number, DN_SCALAR(DN_HLO_I32));
    dn_hlo_value earlier_T = dn_hlo_multiply(table, dn_trace_rows(trace, DN_ROW_TABLE_PAGES));
    view.first_page_T = dn_hlo_add(dn_trace_rows(trace, DN_ROW_FIRST_PAGE), earlier_T);
    return view;
}

static dn_hlo_value look_up_pages(dn_trace *trace, dn_hlo_value index)
{
    const dn_step_map *map = &trace->map;
    dn_hlo_value near = dn_hlo_gather(dn_trace_step(trace, map->pages, map->near_pages), index);
    if (!map->has_far_pages)
        return near;
    dn_hlo_value far = dn_hlo_gather(dn_trace_read_lasting(trace, DN_ARRAY_FAR_PAGES), index);
    return dn_hlo_select(dn_hlo_is(index, "LT", (double)map->near_pages), near, far);
}

/* -1 for a negative position. */
static dn_hlo_value slots_of(dn_trace *trace, dn_hlo_value first_page, dn_hlo_value position)
{
    dn_hlo_value index = dn_hlo_add(first_page, dn_hlo_with("divide", position, DN_PAGE_TOKENS));
    dn_hlo_value first = dn_hlo_with("multiply", look_up_pages(trace, index), DN_PAGE_TOKENS);
    dn_hlo_value slot = dn_hlo_add(first, dn_hlo_with("remainder", position, DN_PAGE_TOKENS));
    return dn_hlo_where(dn_hlo_is(position, "GE", 0), slot, -1);
}

static dn_hlo_value read_place(const dn_cache_view *view, const dn_cache_place *place,
                               dn_cache_part part)
{
    dn_trace *trace = view->trace;
    return dn_trace_read(trace, place->first_array + part,
                         dn_cache_shape(trace->graph, trace->own, place, part));
}

void dn_emit_cache_write(const dn_cache_view *view, dn_cache_part part, dn_hlo_value x_TC)
{
    dn_trace *trace = view->trace;
    dn_hlo_value slot_T =
        slots_of(trace, view->first_page_T, dn_trace_rows(trace, DN_ROW_POSITION));
    size_t width = view->pages->widths[part], share = dn_place_share(view->pages, part);
    for (size_t first = 0; first < width; first += share) {
        const dn_cache_place *place = &view->pages->places[first / share];
        dn_hlo_value cache = read_place(view, place, part);
        dn_hlo_value rows = dn_hlo_slice(x_TC, 1, first, dn_min(share, width - first));
        rows = dn_hlo_pad(dn_hlo_bitcast(rows, cache.shape.type), 1, place->widths[part], 0);
        dn_trace_update(trace, place->first_array + part,
                        dn_hlo_scatter(cache, slot_T, rows, NULL));
    }
}

static dn_hlo_value counted_from(dn_hlo_value segment_B, size_t size)
{
    dn_hlo_value first_B = dn_hlo_with("multiply", segment_B, (double)size);
    return dn_hlo_add(first_B, dn_hlo_iota(first_B.hlo, DN_SHAPE(DN_HLO_I32, size), 0));
}

dn_key_segment dn_numbered_segment(const dn_cache_view *view, const dn_tile_turn *turn, size_t size,
                                   dn_hlo_value number)
{
    dn_hlo_value segment_B =
        dn_hlo_add(dn_hlo_with("divide", turn->first_key_B, (double)size), number);
    dn_key_segment segment = {counted_from(segment_B, size)};
    segment.page_BP =
        look_up_pages(view->trace, dn_hlo_add(turn->first_page_B,
                                              counted_from(segment_B, size / DN_PAGE_TOKENS)));
    return segment;
}

dn_key_segment dn_listed_segment(const dn_cache_view *view, const dn_tile_turn *turn,
                                 dn_hlo_value key_BS)
{
    return (dn_key_segment){key_BS, .slot_BS = slots_of(view->trace, turn->first_page_B, key_BS)};
}

static dn_hlo_value gather_segment(dn_hlo_value cache, const dn_key_segment *segment)
{
    if (segment->slot_BS.hlo)
        return dn_hlo_gather(cache, segment->slot_BS);
    size_t width = cache.shape.sizes[1], pages = cache.shape.sizes[0] / DN_PAGE_TOKENS;
    const uint32_t *sizes = segment->key_BS.shape.sizes;
    cache = dn_hlo_reshape(cache, DN_SIZES(pages, DN_PAGE_TOKENS, width));
    return dn_hlo_reshape(dn_hlo_gather(cache, segment->page_BP),
                          DN_SIZES(sizes[0], sizes[1], width));
}

dn_hlo_value dn_emit_cache_read(const dn_cache_view *view, dn_cache_part part,
                                const dn_key_segment *segment)
{
    size_t width = view->pages->widths[part], share = dn_place_share(view->pages, part);
    dn_hlo_value joined = {0};
    for (size_t first = 0; first < width; first += share) {
        dn_hlo_value cache = read_place(view, &view->pages->places[first / share], part);
        dn_hlo_value rows =
            dn_hlo_slice(gather_segment(cache, segment), 2, 0, dn_min(share, width - first));
        joined = first ? dn_hlo_join(joined, rows, 2) : rows;
    }
    return joined;
}
