/* How one image becomes a tower's tiles: a processor's decisions, as data. */
#ifndef DUNLIN_IMAGE_TILING_H
#define DUNLIN_IMAGE_TILING_H

#include "image/image.h"
#include "model/patching.h"

enum { DN_MAX_VIEWS = 9 };

typedef struct {
    uint32_t width, height;
} dn_extent;

/* A rectangle of the image or of an earlier view, resized. */
typedef struct {
    uint32_t source; /* 0: the image; else one more than the view's number */
    uint32_t left, top;
    dn_extent crop, size;
    uint32_t is_shown; /* it is cut into tiles, row by row */
} dn_view;

/* It is hashed, so it has no padding and starts from zeros. */
typedef struct {
    dn_patching patching;
    uint32_t resampling;
    float mean[DN_COLOURS], deviation[DN_COLOURS]; /* of bytes */
    dn_extent tile;
    uint32_t view_count;
    dn_view views[DN_MAX_VIEWS];
} dn_image_tiling;

/* The tokens across a tile, and down it. */
dn_extent dn_tiling_grid(const dn_image_tiling *tiling);
size_t dn_tiling_tile_tokens(const dn_image_tiling *tiling);
size_t dn_tiling_tiles(const dn_image_tiling *tiling);
size_t dn_tiling_tokens(const dn_image_tiling *tiling);
/* Of a tile. */
size_t dn_tiling_windows(const dn_image_tiling *tiling);
/* A tower takes a tile's windows row by row, and so the tokens within each. This is where it has
 * the token that a prompt has at `index`. */
size_t dn_tiling_order(const dn_image_tiling *tiling, size_t index);

/* The views that are shown. */
typedef struct {
    dn_pixels views[DN_MAX_VIEWS];
} dn_tiles;

/* Free the tiles also after a failure. */
dunlin_status dn_tiles_cut(const dn_image *image, const dn_image_tiling *tiling, dn_tiles *tiles,
                           dunlin_error *error);
void dn_tiles_free(dn_tiles *tiles);
/* The tile's first pixel. Its rows lie *stride bytes apart. */
const uint8_t *dn_tile_pixels(const dn_tiles *tiles, const dn_image_tiling *tiling, size_t tile,
                              size_t *stride);

#endif
