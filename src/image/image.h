/* PNG, JPEG and WebP files, and the pixels that vLLM gets from them through Pillow: upright, in
 * 8-bit RGB, and on white where they are transparent. Messages do not say which image they mean, so
 * that the caller can. Long work heeds base/interrupt.h. */
#ifndef DUNLIN_IMAGE_IMAGE_H
#define DUNLIN_IMAGE_IMAGE_H

#include "base/span.h"
#include "image/pixels.h"

enum {
    DN_MAX_IMAGE_BYTES = 48 << 20,
    DN_MAX_IMAGE_PIXELS = 178956970, /* as in Pillow and vLLM */
    DN_MAX_IMAGE_SIDE = 65535,
};

#define dn_fail_image_bytes(error)                                                                 \
    dn_fail(error, DUNLIN_ERROR_INVALID, "the image is larger than the limit of %d MiB",           \
            DN_MAX_IMAGE_BYTES >> 20)

/* A file of which only the header has been read. */
typedef struct {
    uint8_t *bytes; /* owned */
    size_t size;
    size_t width, height; /* once it is upright */
    unsigned orientation; /* EXIF's, from 1 to 8 */
    const struct dn_image_format *format;
} dn_image;

/* Takes over `bytes`, which came from malloc, and refuses an image past the limits. Close the image
 * after a failure too. */
dunlin_status dn_image_open(uint8_t *bytes, size_t size, dn_image *image, dunlin_error *error);
/* The same from a data: URL. Any other URL is refused. */
dunlin_status dn_image_open_url(dn_text_span url, dn_image *image, dunlin_error *error);
/* The same from the rest of a file. A failure to read it is DUNLIN_ERROR_IO. */
dunlin_status dn_image_open_file(int fd, dn_image *image, dunlin_error *error);
void dn_image_close(dn_image *image);

static inline dn_text_span dn_image_bytes(const dn_image *image)
{
    return (dn_text_span){(const char *)image->bytes, image->size};
}

/* Gives the first frame. After a failure there is nothing to free. */
dunlin_status dn_image_decode(const dn_image *image, dn_pixels *pixels, dunlin_error *error);

#endif
