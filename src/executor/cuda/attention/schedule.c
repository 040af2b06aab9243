#include "executor/cuda/attention/schedule.h"

#include <stdlib.h>

/* Tiles are split only to fill the card, so these bound the scratch and never the work. */
enum { MOST_STATE_BYTES = 64 << 20, MOST_PARTS = 4096 };

static size_t heads_per_kv(const dn_cuda_attention_shape *shape)
{
    return shape->heads / shape->kv_heads;
}

static size_t most_parts(dn_step_limits limits)
{
    return dn_divide_up(dn_pages_for(limits.length), DN_CUDA_SHORT_SEGMENT);
}

size_t dn_cuda_most_states(const dn_cuda_attention_shape *shape, dn_step_limits limits)
{
    if (dn_cuda_attends_plainly(shape))
        return 0;
    return dn_min(MOST_STATE_BYTES / (shape->kv_heads * shape->state_bytes),
                  dn_size_product(limits.tokens * heads_per_kv(shape), most_parts(limits)));
}

static bool is_gathered(dn_cuda_which_form form)
{
    return form >= DN_CUDA_GATHERED_NARROW;
}

size_t dn_cuda_most_items(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                          dn_step_limits limits)
{
    size_t rows = shape->forms[form].rows;
    if (!shape->forms[form].kernel)
        return 0;
    return limits.tokens * heads_per_kv(shape) / rows +
           (is_gathered(form) ? limits.tokens : limits.spans) + MOST_PARTS;
}

/* Whether `form` is the one for so many rows that see the same sequence. */
static bool suits(const dn_cuda_attention_shape *shape, dn_cuda_which_form form, size_t rows)
{
    dn_cuda_which_form wide = is_gathered(form) ? DN_CUDA_GATHERED_WIDE : DN_CUDA_WIDE;
    return (form == wide) == (shape->forms[wide].kernel &&
                              rows > dn_max(DN_CUDA_TILE_ROWS, shape->forms[wide].rows / 4));
}

dn_cuda_row dn_cuda_first_row(const dn_span *span)
{
    return (dn_cuda_row){.position = span->first_position,
                         .first_key = span->first_key,
                         .rope_table = span->rope_table,
                         .span_start = span->first_position,
                         .span_end = (uint32_t)dn_span_end(span),
                         .last_ahead = span->sees_until ? span->sees_until - 1 : 0,
                         .first_page = span->first_page,
                         .table_pages = (uint32_t)dn_span_page_count(span)};
}

uint32_t dn_cuda_dense_tokens(const dn_cuda_attention_shape *shape, const dn_span *span)
{
    size_t end = dn_span_end(span);
    if (shape->chosen)
        end = dn_min(end, dn_max(span->first_key + shape->chosen, span->first_position));
    return (uint32_t)(end - span->first_position);
}

static size_t cut_span(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                       const dn_span *span, dn_cuda_item *items)
{
    uint32_t per_token = (uint32_t)heads_per_kv(shape), height = (uint32_t)shape->forms[form].rows;
    uint32_t span_rows = dn_cuda_dense_tokens(shape, span) * per_token;
    dn_cuda_row own = dn_cuda_first_row(span);
    size_t count = 0;
    for (uint32_t row = 0; suits(shape, form, span_rows) && row < span_rows; row += height) {
        uint32_t rows = (uint32_t)dn_min(height, span_rows - row);
        uint32_t first = dn_cuda_first_seen(span->first_position + row / per_token, shape->window,
                                            dn_cuda_first_key(&own, shape->window));
        uint32_t last = (uint32_t)dn_max(span->first_position + (row + rows - 1) / per_token,
                                         dn_cuda_last_ahead(&own, shape->window));
        items[count++] =
            (dn_cuda_item){span->first_token,         row,       rows, first / DN_PAGE_TOKENS,
                           last / DN_PAGE_TOKENS + 1, .parts = 1};
    }
    return count;
}

/* Each token has keys of its own, and so tiles of its own. */
static size_t cut_gathering_tokens(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                                   const dn_span *span, dn_cuda_item *items)
{
    uint32_t heads = (uint32_t)shape->heads, height = (uint32_t)shape->forms[form].rows;
    size_t count = 0;
    for (uint32_t i = dn_cuda_dense_tokens(shape, span);
         suits(shape, form, heads) && i < span->tokens; i++)
        for (uint32_t row = 0; row < heads; row += height)
            items[count++] =
                (dn_cuda_item){span->first_token + i, row, (uint32_t)dn_min(height, heads - row),
                               .end = (uint32_t)dn_pages_for(shape->chosen), .parts = 1};
    return count;
}

static size_t length_of(const dn_cuda_item *item)
{
    return item->end - item->begin;
}

/* Tiles of one sequence and length stay together, and so meet its pages in the cache. */
static int longer_first(const void *left, const void *right)
{
    const dn_cuda_item *a = left, *b = right;
    if (length_of(a) != length_of(b))
        return length_of(a) > length_of(b) ? -1 : 1;
    if (a->first_token != b->first_token)
        return a->first_token < b->first_token ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static uint32_t count_segments(const dn_cuda_item *item)
{
    uint32_t count = 0;
    for (uint32_t page = item->begin; page < item->end; page = dn_cuda_segment_end(page))
        count++;
    return count;
}

/* Leaves the first part in the tile's place, and puts the others at `rest`. */
static void split(dn_cuda_item *tile, uint32_t parts, size_t first_state, dn_cuda_item *rest)
{
    dn_cuda_item part = *tile;
    uint32_t end = tile->end;
    part.parts = parts;
    part.first_state = (uint32_t)first_state;
    for (; part.part < parts; part.part++, part.begin = part.end) {
        part.end = (uint32_t)dn_min(dn_cuda_segment_end(part.begin), end);
        *(part.part ? rest++ : tile) = part;
    }
}

size_t dn_cuda_schedule(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                        dn_step_limits limits, const dn_step *step, dn_cuda_item *items)
{
    if (!shape->forms[form].kernel)
        return 0;
    size_t tiles = 0, pages = 0;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        tiles +=
            (is_gathered(form) ? cut_gathering_tokens : cut_span)(shape, form, span, items + tiles);
    size_t count = tiles;
    if (!is_gathered(form))
        qsort(items, tiles, sizeof *items, longer_first);
    for (size_t i = 0; i < tiles; i++)
        pages += length_of(&items[i]) * shape->kv_heads;

    /* A narrow tile's states are small, so it is worth splitting sooner. */
    size_t share = pages / shape->forms[form].grid.blocks[0];
    size_t longest = form == DN_CUDA_NARROW || form == DN_CUDA_GATHERED_NARROW ? share / 3 : share;
    size_t states = 0, most_states = dn_cuda_most_states(shape, limits);
    for (size_t i = 0; i < tiles && length_of(&items[i]) > longest; i++) {
        uint32_t parts = count_segments(&items[i]);
        size_t needed = (size_t)parts * items[i].rows;
        if (parts == 1 || count - tiles + parts > MOST_PARTS || states + needed > most_states)
            continue;
        split(&items[i], parts, states, items + count);
        count += parts - 1;
        states += needed;
    }
    if (count > tiles)
        qsort(items, count, sizeof *items, longer_first);
    return count;
}
