/* Antialiased resizing, bit for bit as torchvision does it to bytes on a CPU, which is how
 * transformers' default processors resize. */
#ifndef DUNLIN_IMAGE_RESIZE_H
#define DUNLIN_IMAGE_RESIZE_H

#include "image/pixels.h"

/* Pillow's numbers, which are those of `resample` in a processor's config. */
typedef enum { DN_LANCZOS = 1, DN_BILINEAR = 2, DN_BICUBIC = 3 } dn_resampling;

/* `source` comes from dn_pixels_allocate. *resized is always new; after a failure there is nothing
 * to free. */
dunlin_status dn_pixels_resize(const dn_pixels *source, size_t width, size_t height,
                               dn_resampling resampling, dn_pixels *resized, dunlin_error *error);

#endif
