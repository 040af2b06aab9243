#include "image/tiling.h"

#include "image/resize.h"

#include <stdlib.h>

dn_extent dn_tiling_grid(const dn_image_tiling *tiling)
{
    uint32_t side = tiling->patching.patch * tiling->patching.merge;
    return (dn_extent){tiling->tile.width / side, tiling->tile.height / side};
}

size_t dn_tiling_tile_tokens(const dn_image_tiling *tiling)
{
    dn_extent grid = dn_tiling_grid(tiling);
    return (size_t)grid.width * grid.height;
}

static size_t tiles_in(const dn_image_tiling *tiling, const dn_view *view)
{
    size_t across = view->size.width / tiling->tile.width;
    return view->is_shown ? across * (view->size.height / tiling->tile.height) : 0;
}

size_t dn_tiling_tiles(const dn_image_tiling *tiling)
{
    size_t count = 0;
    for (size_t i = 0; i < tiling->view_count; i++)
        count += tiles_in(tiling, &tiling->views[i]);
    return count;
}

size_t dn_tiling_tokens(const dn_image_tiling *tiling)
{
    return dn_tiling_tiles(tiling) * dn_tiling_tile_tokens(tiling);
}

size_t dn_tiling_windows(const dn_image_tiling *tiling)
{
    dn_extent grid = dn_tiling_grid(tiling);
    size_t side = tiling->patching.window;
    return side ? dn_divide_up(grid.width, side) * dn_divide_up(grid.height, side) : 1;
}

size_t dn_tiling_order(const dn_image_tiling *tiling, size_t index)
{
    size_t side = tiling->patching.window;
    if (!side)
        return index;
    dn_extent grid = dn_tiling_grid(tiling);
    size_t row = index / grid.width, column = index % grid.width;
    size_t top = row - row % side, left = column - column % side;
    size_t height = dn_min(side, grid.height - top), width = dn_min(side, grid.width - left);
    return top * grid.width + left * height + (row - top) * width + column - left;
}

static dunlin_status make_view(const dn_pixels *source, const dn_view *view,
                               dn_resampling resampling, dn_pixels *made, dunlin_error *error)
{
    dn_pixels cropped = {0};
    if (view->crop.width < source->width || view->crop.height < source->height) {
        DN_TRY(dn_pixels_allocate(view->crop.width, view->crop.height, &cropped, error));
        for (size_t y = 0; y < cropped.height; y++)
            memcpy(cropped.rgb + y * cropped.width * DN_COLOURS,
                   source->rgb + ((view->top + y) * source->width + view->left) * DN_COLOURS,
                   cropped.width * DN_COLOURS);
        source = &cropped;
    }
    dn_pixels resized;
    dunlin_status status =
        dn_pixels_resize(source, view->size.width, view->size.height, resampling, &resized, error);
    if (status == DUNLIN_OK)
        *made = resized;
    free(cropped.rgb);
    return status;
}

dunlin_status dn_tiles_cut(const dn_image *image, const dn_image_tiling *tiling, dn_tiles *tiles,
                           dunlin_error *error)
{
    *tiles = (dn_tiles){0};
    dn_pixels whole;
    DN_TRY(dn_image_decode(image, &whole, error));
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; status == DUNLIN_OK && i < tiling->view_count; i++) {
        const dn_view *view = &tiling->views[i];
        status = make_view(view->source ? &tiles->views[view->source - 1] : &whole, view,
                           tiling->resampling, &tiles->views[i], error);
    }
    free(whole.rgb);
    for (size_t i = 0; i < tiling->view_count; i++)
        if (!tiling->views[i].is_shown) {
            free(tiles->views[i].rgb);
            tiles->views[i].rgb = NULL;
        }
    return status;
}

void dn_tiles_free(dn_tiles *tiles)
{
    for (size_t i = 0; i < DN_MAX_VIEWS; i++)
        free(tiles->views[i].rgb);
    *tiles = (dn_tiles){0};
}

const uint8_t *dn_tile_pixels(const dn_tiles *tiles, const dn_image_tiling *tiling, size_t tile,
                              size_t *stride)
{
    size_t view = 0;
    while (tile >= tiles_in(tiling, &tiling->views[view]))
        tile -= tiles_in(tiling, &tiling->views[view++]);
    const dn_pixels *pixels = &tiles->views[view];
    size_t across = pixels->width / tiling->tile.width;
    *stride = pixels->width * DN_COLOURS;
    return pixels->rgb + tile / across * tiling->tile.height * *stride +
           tile % across * tiling->tile.width * DN_COLOURS;
}
