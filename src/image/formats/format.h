/* What each file format provides. */
#ifndef DUNLIN_IMAGE_FORMATS_FORMAT_H
#define DUNLIN_IMAGE_FORMATS_FORMAT_H

#include "base/span.h"
#include "image/pixels.h"

typedef struct {
    size_t width, height;                       /* as stored */
    unsigned exif_orientation, xmp_orientation; /* 0 where the file has none */
} dn_image_header;

typedef struct dn_image_format {
    dunlin_status (*read_header)(dn_text_span file, dn_image_header *header, dunlin_error *error);
    /* Fills `pixels`, which have the header's size. */
    dunlin_status (*decode)(dn_text_span file, const dn_pixels *pixels, dunlin_error *error);
} dn_image_format;

extern const dn_image_format dn_png_format, dn_jpeg_format, dn_webp_format;

#define dn_fail_damaged(error, format, cause)                                                      \
    dn_fail(error, DUNLIN_ERROR_INVALID, "the %s image is damaged or cut short (%s)", format, cause)

/* Rounded to the nearest. */
static inline unsigned dn_divide_by_255(unsigned value)
{
    value += 128;
    return (value + (value >> 8)) >> 8;
}

static inline void dn_put_on_white(uint8_t *rgb, const uint8_t *rgba, size_t count)
{
    for (size_t i = 0; i < count; i++, rgb += DN_COLOURS, rgba += DN_COLOURS + 1) {
        unsigned alpha = rgba[DN_COLOURS];
        for (size_t c = 0; c < DN_COLOURS; c++)
            rgb[c] = (uint8_t)dn_divide_by_255(rgba[c] * alpha + 255 * (255 - alpha));
    }
}

#endif
