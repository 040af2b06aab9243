#include "engine/vision/patches.h"

static size_t count_patches(const dn_model *tower, const dn_image_tiling *tiling)
{
    return dn_tiling_tile_tokens(tiling) * tower->encoding.merged;
}

void dn_patches_lay_out(dn_step *step, const dn_model *tower, const dn_image_tiling *tiling,
                        dn_arena *arena)
{
    size_t patches = count_patches(tower, tiling);
    dn_step_limits limits = {patches, dn_tiling_windows(tiling), patches};
    dn_step_lay_out(step, limits, 1, dn_embedding_width(tower) * sizeof(float), arena);
    dn_step_lay_out_inputs(step, limits, tower, arena);
}

/* All of a step's spans are of one sequence, and have the first pages. */
static void fill_spans(dn_step *step, const dn_model *tower, const dn_image_tiling *tiling)
{
    dn_extent grid = dn_tiling_grid(tiling);
    size_t side = tiling->patching.window ? tiling->patching.window : UINT32_MAX;
    uint32_t first = 0, patches = (uint32_t)step->token_count;
    step->span_count = step->page_count = 0;
    for (size_t top = 0; top < grid.height; top += side)
        for (size_t left = 0; left < grid.width; left += side) {
            size_t tokens = dn_min(side, grid.height - top) * dn_min(side, grid.width - left);
            dn_span span = {first, (uint32_t)(tokens * tower->encoding.merged), first,
                            (uint32_t)step->page_count, .sees_until = patches};
            step->spans[step->span_count++] = span;
            for (uint32_t page = 0; page < dn_pages_for(patches); page++)
                step->pages[step->page_count++] = page;
            first += span.tokens;
        }
}

typedef struct {
    size_t row, column;
} place;

/* The two lines of the grid around line `at` of `count`. */
static void find_neighbours(size_t at, size_t count, uint32_t grid, dn_lookup lines[2])
{
    double exact = count > 1 ? (double)at * (grid - 1) / (double)(count - 1) : 0;
    uint32_t below = (uint32_t)exact;
    lines[0] = (dn_lookup){below, (float)(1 - (exact - below))};
    lines[1] = (dn_lookup){(uint32_t)dn_min(below + 1, grid - 1), (float)(exact - below)};
}

static void fill_lookups(dn_lookup *lookups, const dn_image_tiling *tiling, place at)
{
    const dn_patching *patching = &tiling->patching;
    dn_lookup rows[2], columns[2];
    switch ((dn_patch_places)patching->places) {
    case DN_NO_PLACES:
        break;
    case DN_PLACE_IN_TILE:
        lookups[0] = (dn_lookup){(uint32_t)(at.row * patching->grid + at.column), 1};
        break;
    case DN_PLACE_EACH_AXIS:
        lookups[0] = (dn_lookup){(uint32_t)at.column, 1};
        lookups[1] = (dn_lookup){(uint32_t)at.row, 1};
        break;
    case DN_PLACE_BETWEEN:
        find_neighbours(at.row, tiling->tile.height / patching->patch, patching->grid, rows);
        find_neighbours(at.column, tiling->tile.width / patching->patch, patching->grid, columns);
        for (size_t i = 0; i < 4; i++)
            lookups[i] = (dn_lookup){rows[i / 2].row * patching->grid + columns[i % 2].row,
                                     rows[i / 2].factor * columns[i % 2].factor};
        break;
    }
}

typedef struct {
    float of[DN_COLOURS][UINT8_MAX + 1];
} byte_values;

static void fill_patch(float *patch, const dn_patching *patching, const byte_values *values,
                       const uint8_t *pixels, size_t stride)
{
    size_t P = patching->patch, step = patching->colours_last ? DN_COLOURS : 1;
    for (size_t colour = 0; colour < DN_COLOURS; colour++) {
        float *plane = patch + colour * (patching->colours_last ? 1 : patching->frames * P * P);
        for (size_t y = 0; y < P; y++)
            for (size_t x = 0; x < P; x++)
                plane[(y * P + x) * step] =
                    values->of[colour][pixels[y * stride + x * DN_COLOURS + colour]];
        for (size_t frame = 1; frame < patching->frames; frame++)
            memcpy(plane + frame * P * P, plane, P * P * sizeof *plane);
    }
}

void dn_patches_fill(dn_step *step, const dn_model *tower, const dn_image_tiling *tiling,
                     const dn_tiles *tiles, size_t tile)
{
    byte_values values;
    for (size_t colour = 0; colour < DN_COLOURS; colour++)
        for (size_t byte = 0; byte <= UINT8_MAX; byte++)
            values.of[colour][byte] =
                ((float)byte - tiling->mean[colour]) / tiling->deviation[colour];

    const dn_patching *patching = &tiling->patching;
    size_t stride, width = dn_embedding_width(tower), across = dn_tiling_grid(tiling).width;
    size_t side = patching->merge, merged = side * side, P = patching->patch;
    const uint8_t *pixels = dn_tile_pixels(tiles, tiling, tile, &stride);
    step->wanted_count = step->token_count = count_patches(tower, tiling);
    for (size_t i = 0; i < step->token_count; i++) {
        size_t token = i / merged, within = i % merged;
        size_t row = dn_tiling_order(tiling, token) * merged + within;
        place at = {token / across * side + within / side, token % across * side + within % side};
        step->token_T[i] = DN_EMBEDDED_TOKEN;
        step->wanted[i] = (uint32_t)i;
        fill_patch(step->embeddings + row * width, patching, &values,
                   pixels + at.row * P * stride + at.column * P * DN_COLOURS, stride);
        if (step->lookups_TL)
            fill_lookups(step->lookups_TL + row * tower->encoding.lookup_count, tiling, at);
        if (step->coordinates_T3)
            memcpy(step->coordinates_T3 + row * DN_ROPE_AXES,
                   (uint32_t[DN_ROPE_AXES]){(uint32_t)at.row, (uint32_t)at.column},
                   DN_ROPE_AXES * sizeof(uint32_t));
    }
    fill_spans(step, tower, tiling);
}
