#include "image/pixels.h"

#include <stdlib.h>
#include <string.h>

enum { SLACK_BYTES = 32 };

dunlin_status dn_pixels_allocate(size_t width, size_t height, dn_pixels *pixels,
                                 dunlin_error *error)
{
    size_t bytes = width * height * DN_COLOURS;
    *pixels = (dn_pixels){width, height, malloc(bytes + SLACK_BYTES)};
    if (!pixels->rgb)
        return dn_fail_memory(error);
    memset(pixels->rgb + bytes, 0, SLACK_BYTES);
    return DUNLIN_OK;
}
