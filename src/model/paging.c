#include "model/paging.h"

static size_t window_of(const dn_model_block *block)
{
    return block->kind == DN_ATTENTION_BLOCK ? block->attention.window : 0;
}

dn_page_tables dn_page_tables_for(const dn_model *model, bool one_table)
{
    size_t full = 0, windowed = 0, window = 0;
    for (size_t i = 0; !one_table && i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (!block)
            continue;
        window = dn_max(window, window_of(block));
        *(window_of(block) ? &windowed : &full) += 1;
    }
    if (!full || !windowed)
        return (dn_page_tables){1, !windowed, window};
    size_t layers_in_table = dn_min(full, windowed);
    full = dn_divide_up(full, layers_in_table);
    return (dn_page_tables){full + dn_divide_up(windowed, layers_in_table), full, window};
}

size_t dn_place_layers(const dn_model *model, dn_page_tables tables, dn_page_place *places)
{
    size_t seen[2] = {0, 0}, place_count = 0;
    dn_range own = model->own_layers;
    for (size_t i = own.first; i < own.first + own.count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (!block)
            continue;
        bool windowed = window_of(block) && tables.window;
        size_t index = seen[windowed]++;
        size_t count = windowed ? tables.count - tables.full : tables.full;
        dn_page_place place = {(windowed ? tables.full : 0) + index % count, index / count, 1};
        place_count = dn_max(place_count, place.place + 1);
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
