#include "engine/scheduling/images.h"

#include <stdlib.h>

void dn_images_free(dn_prompt_images *images)
{
    if (!images)
        return;
    for (size_t i = 0; i < images->count; i++)
        dn_image_close(&images->items[i].file);
    free(images->items);
    free(images->tiles);
    free(images);
}

size_t dn_count_token(const int32_t *tokens, size_t length, int32_t token)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += tokens[i] == token;
    return count;
}

static dunlin_status keep_images(dn_prompt_images *images, size_t dropped, size_t kept,
                                 dunlin_error *error)
{
    for (size_t i = 0, start = 0; i < images->count; i++) {
        const dn_prompt_image *image = &images->items[i];
        size_t end = start + dn_tiling_tokens(&image->tiling);
        if ((start < dropped && dropped < end) || (start < dropped + kept && dropped + kept < end))
            return dn_fail_field(error, "truncate_prompt_tokens",
                                 "truncate_prompt_tokens would cut the image at "
                                 "messages[%zu].content[%zu] in two",
                                 image->message, image->part);
        start = end;
    }
    size_t count = 0;
    for (size_t i = 0, start = 0; i < images->count; i++) {
        dn_prompt_image *image = &images->items[i];
        bool stays = start >= dropped && start < dropped + kept;
        start += dn_tiling_tokens(&image->tiling);
        if (stays)
            images->items[count++] = *image;
        else
            dn_image_close(&image->file);
    }
    images->count = count;
    return DUNLIN_OK;
}

/* Text after a tile goes on from the largest of its coordinates. */
static size_t coordinate_after(const dn_prompt_images *images, const dn_tile_place *tile,
                               size_t position)
{
    dn_extent grid = dn_tiling_grid(&images->items[tile->image].tiling);
    return tile->coordinate + dn_max(grid.width, grid.height) + position - tile->end;
}

dunlin_status dn_images_place(dn_prompt_images *images, const int32_t *tokens, size_t length,
                              const int32_t *skipped, size_t skipped_count, dunlin_error *error)
{
    size_t tiles = 0, position = 0;
    DN_TRY(keep_images(images, dn_count_token(skipped, skipped_count, images->token),
                       dn_count_token(tokens, length, images->token), error));
    for (size_t i = 0; i < images->count; i++)
        tiles += dn_tiling_tiles(&images->items[i].tiling);
    images->tiles = calloc(tiles + 1, sizeof *images->tiles);
    if (!images->tiles)
        return dn_fail_memory(error);
    for (size_t i = 0; i < images->count; i++) {
        dn_prompt_image *image = &images->items[i];
        for (size_t tile = 0; tile < dn_tiling_tiles(&image->tiling); tile++) {
            while (position < length && tokens[position] != images->token)
                position++;
            dn_tile_place *place = &images->tiles[images->tile_count++];
            image->end = position + dn_tiling_tile_tokens(&image->tiling);
            *place = (dn_tile_place){
                position, image->end, i, tile,
                place == images->tiles ? position : coordinate_after(images, place - 1, position)};
            for (; position < image->end; position++)
                if (position == length || tokens[position] != images->token)
                    return dn_fail_field(error, "messages",
                                         "the tokenizer does not keep an image's tokens together");
        }
    }
    return DUNLIN_OK;
}

/* The first that ends after the position, or the count. */
static size_t next_tile(const dn_prompt_images *images, size_t position)
{
    size_t first = 0, end = images->tile_count;
    while (first < end) {
        size_t middle = (first + end) / 2;
        if (images->tiles[middle].end > position)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

bool dn_images_ready(const dn_prompt_images *images, size_t position)
{
    for (size_t i = 0; images && i < images->count; i++)
        if (images->items[i].end > position && !images->items[i].rows)
            return false;
    return true;
}

dn_page_key dn_images_extend_key(const dn_prompt_images *images, dn_page_key key, size_t first)
{
    if (!images)
        return key;
    for (size_t i = next_tile(images, first);
         i < images->tile_count && images->tiles[i].first < first + DN_PAGE_TOKENS; i++)
        key = dn_page_key_extend(&key, &images->items[images->tiles[i].image].key, sizeof key);
    return key;
}

size_t dn_images_longest_span(const dn_prompt_images *images, size_t position, bool *is_whole)
{
    *is_whole = false;
    if (!images || !images->sees_ahead || next_tile(images, position) == images->tile_count)
        return SIZE_MAX;
    const dn_tile_place *tile = &images->tiles[next_tile(images, position)];
    *is_whole = tile->first <= position;
    return (*is_whole ? tile->end : tile->first) - position;
}

static void set_coordinates(dn_step *step, size_t row, size_t time, size_t down, size_t across)
{
    if (!step->coordinates_T3)
        return;
    uint32_t *coordinates = step->coordinates_T3 + row * DN_ROPE_AXES;
    coordinates[0] = (uint32_t)time;
    coordinates[1] = (uint32_t)(time + down);
    coordinates[2] = (uint32_t)(time + across);
}

static void fill_row(const dn_prompt_images *images, const dn_tile_place *tile, size_t index,
                     size_t width, dn_step *step, size_t row)
{
    const dn_prompt_image *image = &images->items[tile->image];
    size_t across = dn_tiling_grid(&image->tiling).width;
    size_t source = tile->tile * (tile->end - tile->first) + dn_tiling_order(&image->tiling, index);
    step->token_T[row] = DN_EMBEDDED_TOKEN;
    memcpy(step->embeddings + row * width, image->rows->values + source * width,
           width * sizeof(float));
    set_coordinates(step, row, tile->coordinate, index / across, index % across);
}

void dn_images_fill_span(const dn_prompt_images *images, size_t width, dn_span *span, dn_step *step)
{
    if (!images && !step->coordinates_T3)
        return;
    size_t next = images ? next_tile(images, span->first_position) : 0;
    for (size_t i = 0; i < span->tokens; i++) {
        size_t position = span->first_position + i, row = span->first_token + i;
        if (!images || next == images->tile_count || position < images->tiles[next].first) {
            set_coordinates(step, row,
                            next ? coordinate_after(images, &images->tiles[next - 1], position)
                                 : position,
                            0, 0);
            continue;
        }
        const dn_tile_place *tile = &images->tiles[next];
        fill_row(images, tile, position - tile->first, width, step, row);
        if (images->sees_ahead)
            span->sees_until = (uint32_t)dn_span_end(span);
        next += position + 1 == tile->end;
    }
}
