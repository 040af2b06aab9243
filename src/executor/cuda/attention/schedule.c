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

size_t dn_cuda_most_items(const dn_cuda_attention_shape *shape, dn_step_limits limits)
{
    if (dn_cuda_attends_plainly(shape))
        return 0;
    return limits.tokens * heads_per_kv(shape) / DN_CUDA_TILE_ROWS + limits.spans + MOST_PARTS;
}

static dn_cuda_which_form form_for(const dn_cuda_attention_shape *shape, size_t rows)
{
    const dn_cuda_attention_form *wide = &shape->forms[DN_CUDA_WIDE];
    return wide->kernel && rows > dn_max(DN_CUDA_TILE_ROWS, wide->rows / 4) ? DN_CUDA_WIDE
                                                                            : DN_CUDA_NARROW;
}

static size_t cut_into_tiles(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                             const dn_step *step, dn_cuda_item *items)
{
    uint32_t per_token = (uint32_t)heads_per_kv(shape), height = (uint32_t)shape->forms[form].rows;
    size_t count = 0;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        uint32_t span_rows = span->tokens * per_token;
        for (uint32_t row = 0; form_for(shape, span_rows) == form && row < span_rows;
             row += height) {
            uint32_t rows = (uint32_t)dn_min(height, span_rows - row);
            uint32_t first = dn_cuda_first_seen(span->first_position + row / per_token,
                                                (uint32_t)shape->window, span->first_key);
            uint32_t last = span->first_position + (row + rows - 1) / per_token;
            items[count++] =
                (dn_cuda_item){span->first_token,         row,       rows, first / DN_PAGE_TOKENS,
                               last / DN_PAGE_TOKENS + 1, .parts = 1};
        }
    }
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
    size_t tiles = cut_into_tiles(shape, form, step, items), count = tiles, pages = 0;
    qsort(items, tiles, sizeof *items, longer_first);
    for (size_t i = 0; i < tiles; i++)
        pages += length_of(&items[i]) * shape->kv_heads;

    /* A narrow tile's states are small, so it is worth splitting sooner. */
    size_t share = pages / shape->forms[form].grid.blocks[0];
    size_t longest = form == DN_CUDA_NARROW ? share / 3 : share;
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
