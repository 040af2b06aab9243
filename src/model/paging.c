#include "model/paging.h"

enum { FULL, WINDOWED, KINDS };

/* The layers of one kind that have a cache of their own. */
typedef struct {
    size_t layers, window;
    size_t width, whole_width; /* the most numbers of a token, in the shard and in all of them */
} layer_kind;

static size_t window_of(const dn_model_block *block)
{
    return block->kind == DN_ATTENTION_BLOCK ? block->attention.window : 0;
}

static void count_layer(layer_kind *kind, const dn_model_block *block)
{
    size_t width = 0, whole_width = 0;
    if (block->kind == DN_ATTENTION_BLOCK) {
        const dn_attention_block *heads = &block->attention;
        width = 2 * heads->kv_heads * heads->head_dim;
        whole_width = 2 * dn_max(heads->kv_heads, heads->whole_kv_heads) * heads->head_dim;
    } else {
        width = whole_width = block->latent.rank;
    }
    kind->layers++;
    kind->window = dn_max(kind->window, window_of(block));
    kind->width = dn_max(kind->width, width);
    kind->whole_width = dn_max(kind->whole_width, whole_width);
}

static void find_kinds(const dn_model *model, bool all_full, layer_kind kinds[KINDS])
{
    kinds[FULL] = kinds[WINDOWED] = (layer_kind){0};
    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (block && !dn_borrows_cache(block))
            count_layer(&kinds[window_of(block) && !all_full], block);
    }
}

static size_t tables_of(layer_kind kind, size_t page_width)
{
    return dn_divide_up(kind.layers, dn_max(page_width / kind.whole_width, 1));
}

dn_page_tables dn_page_tables_for(const dn_model *model, bool one_table)
{
    layer_kind kinds[KINDS];
    find_kinds(model, one_table, kinds);
    layer_kind full = kinds[FULL], windowed = kinds[WINDOWED];
    if (!full.layers || !windowed.layers)
        return (dn_page_tables){1, !windowed.layers, windowed.window};
    /* A page has room for all layers of the smaller kind. */
    size_t page_width =
        dn_min(full.layers * full.whole_width, windowed.layers * windowed.whole_width);
    size_t full_tables = tables_of(full, page_width);
    return (dn_page_tables){full_tables + tables_of(windowed, page_width), full_tables,
                            windowed.window};
}

static size_t count_places(const layer_kind kinds[KINDS], bool windowed)
{
    size_t other_width = kinds[!windowed].width;
    return other_width ? dn_divide_up(kinds[windowed].width, other_width) : 1;
}

dn_place_counts dn_count_places(const dn_model *model, dn_page_tables tables)
{
    layer_kind kinds[KINDS];
    find_kinds(model, !tables.window, kinds);
    return (dn_place_counts){count_places(kinds, false), count_places(kinds, tables.window > 0)};
}

size_t dn_places_of(dn_place_counts counts, const dn_model_block *block)
{
    return window_of(block) ? counts.windowed : counts.full;
}

size_t dn_place_layers(const dn_model *model, dn_page_tables tables, dn_page_place *places)
{
    dn_place_counts counts = dn_count_places(model, tables);
    size_t seen[KINDS] = {0, 0}, place_count = 0;
    bool share_one = model->encoding.is_encoder;
    dn_range own = model->own_layers;
    for (size_t i = own.first; i < own.first + own.count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (block && dn_borrows_cache(block) && places)
            places[i] = places[block->attention.cache_layer];
        if (!block || dn_borrows_cache(block))
            continue;
        bool windowed = window_of(block) && tables.window;
        size_t index = share_one ? 0 : seen[windowed]++, count = dn_places_of(counts, block);
        size_t dealt = windowed ? tables.count - tables.full : tables.full;
        dn_page_place place = {(windowed ? tables.full : 0) + index % dealt, index / dealt * count,
                               count};
        place_count = dn_max(place_count, place.place + count);
        if (places)
            places[i] = place;
    }
    return place_count;
}

size_t dn_pages_needed(dn_page_tables tables, size_t length, size_t chunk)
{
    size_t whole = dn_pages_for(length);
    size_t windowed = dn_min(whole, dn_pages_for(tables.window + chunk) + 1);
    return tables.full * whole + (tables.count - tables.full) * windowed;
}
