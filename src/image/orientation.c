#include "image/orientation.h"

#include "base/interrupt.h"
#include "base/numbers.h"

#include <libexif/exif-data.h>
#include <stdlib.h>

enum { MOST_EXIF_BYTES = 64 << 10, TILE = 32 };

/* A value out of range means upright, and still counts over XMP's. */
static unsigned checked(uint32_t value)
{
    return value >= 1 && value <= 8 ? value : 1;
}

static unsigned read_entry(ExifData *data)
{
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    if (!entry || !entry->data)
        return 0;
    if (entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        return checked(exif_get_short(entry->data, order));
    if (entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        return checked(exif_get_long(entry->data, order));
    return 1;
}

dunlin_status dn_exif_orientation(dn_text_span exif, unsigned *orientation, dunlin_error *error)
{
    dn_text_span signature = DN_EXIF_SIGNATURE;
    while (dn_text_span_starts_with(exif, signature))
        exif = dn_subspan(exif, signature.length, exif.length);
    dn_buffer whole = {0};
    dn_buffer_append(&whole, signature.data, signature.length);
    dn_buffer_append(&whole, exif.data, dn_min(exif.length, MOST_EXIF_BYTES));
    ExifData *data = whole.failed ? NULL : exif_data_new();
    if (data) {
        /* It would make up the tags that are missing. */
        exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
        exif_data_load_data(data, (const unsigned char *)whole.data, (unsigned)whole.length);
        *orientation = read_entry(data);
        exif_data_unref(data);
    }
    dn_buffer_free(&whole);
    return data ? DUNLIN_OK : dn_fail_memory(error);
}

unsigned dn_xmp_orientation(dn_text_span xmp)
{
    static const char name[] = "tiff:Orientation";
    const char *end = xmp.data + xmp.length;
    for (const char *at = xmp.data; (at = memmem(at, (size_t)(end - at), name, strlen(name)));) {
        at += strlen(name);
        if (end - at < 3)
            break;
        const char *digit = *at == '>' ? at + 1 : memcmp(at, "=\"", 2) == 0 ? at + 2 : "";
        if (*digit >= '0' && *digit <= '9')
            return checked((uint32_t)(*digit - '0'));
    }
    return 0;
}

/* Where the upright image's first pixel is stored, and the bytes to its next column and row. */
typedef struct {
    const uint8_t *start;
    ptrdiff_t right, down;
} walk;

static walk plan_walk(const dn_pixels *stored, unsigned orientation)
{
    ptrdiff_t column = DN_COLOURS, row = (ptrdiff_t)stored->width * DN_COLOURS;
    const uint8_t *start = stored->rgb;
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
        start += (ptrdiff_t)(stored->width - 1) * column;
        column = -column;
    }
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
        start += (ptrdiff_t)(stored->height - 1) * row;
        row = -row;
    }
    return dn_orientation_swaps_sides(orientation) ? (walk){start, row, column}
                                                   : (walk){start, column, row};
}

static dunlin_status copy_tiles(walk from, const dn_pixels *to, dunlin_error *error)
{
    for (size_t top = 0; top < to->height; top += TILE) {
        DN_TRY(dn_interrupt_check(error));
        for (size_t left = 0; left < to->width; left += TILE)
            for (size_t y = top; y < dn_min(top + TILE, to->height); y++) {
                uint8_t *row = to->rgb + y * to->width * DN_COLOURS;
                const uint8_t *source = from.start + (ptrdiff_t)y * from.down;
                for (size_t x = left, end = dn_min(left + TILE, to->width); x < end; x++)
                    memcpy(row + x * DN_COLOURS, source + (ptrdiff_t)x * from.right, DN_COLOURS);
            }
    }
    return DUNLIN_OK;
}

dunlin_status dn_turn_upright(dn_pixels *pixels, unsigned orientation, dunlin_error *error)
{
    if (orientation == 1)
        return DUNLIN_OK;
    bool swaps = dn_orientation_swaps_sides(orientation);
    dn_pixels upright;
    DN_TRY(dn_pixels_allocate(swaps ? pixels->height : pixels->width,
                              swaps ? pixels->width : pixels->height, &upright, error));
    dunlin_status status = copy_tiles(plan_walk(pixels, orientation), &upright, error);
    free(status == DUNLIN_OK ? pixels->rgb : upright.rgb);
    if (status == DUNLIN_OK)
        *pixels = upright;
    return status;
}
