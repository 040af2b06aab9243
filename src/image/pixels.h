/* Decoded images. */
#ifndef DUNLIN_IMAGE_PIXELS_H
#define DUNLIN_IMAGE_PIXELS_H

#include "base/error.h"

enum { DN_COLOURS = 3 };

typedef struct {
    size_t width, height;
    uint8_t *rgb; /* row by row, without gaps; to free() */
} dn_pixels;

/* Leaves the values unset. A few readable bytes follow the last, for vector loads. */
dunlin_status dn_pixels_allocate(size_t width, size_t height, dn_pixels *pixels,
                                 dunlin_error *error);

#endif
