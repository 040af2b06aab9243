/* An image file, or its data: URL: decoded, turned upright and resized. */
#include "fuzz.h"
#include "image/data_url.h"
#include "image/image.h"
#include "image/resize.h"

#include <stdlib.h>

enum { MOST_PIXELS = 1 << 20 };

static void decode(const dn_image *image, size_t choice)
{
    dn_pixels pixels, resized;
    dunlin_error error;
    if (dn_image_decode(image, &pixels, &error) != DUNLIN_OK)
        return;
    require(pixels.width == image->width && pixels.height == image->height);
    if (dn_pixels_resize(&pixels, 1 + choice % 61, 1 + choice % 37,
                         (dn_resampling)(DN_LANCZOS + choice % 3), &resized, &error) == DUNLIN_OK)
        free(resized.rgb);
    free(pixels.rgb);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dn_text_span given = {(const char *)data, size};
    dn_buffer url = {0};
    dn_data_url_write(&url, given);
    dn_image image;
    dunlin_error error;
    if (dn_image_open_url(dn_is_data_url(given) ? given : dn_text_span_of(&url), &image, &error) ==
            DUNLIN_OK &&
        image.width * image.height <= MOST_PIXELS)
        decode(&image, size);
    dn_image_close(&image);
    dn_buffer_free(&url);
    return 0;
}
