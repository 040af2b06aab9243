#include "image/image.h"

#include "base/file.h"
#include "image/data_url.h"
#include "image/formats/format.h"
#include "image/orientation.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const char *start; /* a ? stands for any byte */
    const dn_image_format *format;
    const char *name; /* of one that is refused */
} signature;

static const signature signatures[] = {
    {"\x89PNG\r\n\x1a\n", &dn_png_format},
    {"\xff\xd8\xff", &dn_jpeg_format},
    {"RIFF????WEBP", &dn_webp_format},
    {"GIF8", .name = "GIF"},
    {"????ftypavi", .name = "AVIF"},
    {"????ftyphe", .name = "HEIC"},
    {"????ftypmif1", .name = "HEIF"},
    {"????ftyp", .name = "video"},
    {"BM", .name = "BMP"},
    {"II*", .name = "TIFF"},
    {"MM?*", .name = "TIFF"},
    {"????jP  ", .name = "JPEG 2000"},
    {"????JXL ", .name = "JPEG XL"},
    {"\xff\x0a", .name = "JPEG XL"},
    {"8BPS", .name = "Photoshop"},
    {"%PDF", .name = "PDF"},
    {"<svg", .name = "SVG"},
    {"<?xml", .name = "SVG or other XML"},
    {"<!DOCTYPE html", .name = "HTML"},
    {"<!doctype html", .name = "HTML"},
    {"<html", .name = "HTML"},
};

static bool has_start(dn_text_span file, const char *start)
{
    for (size_t i = 0; start[i]; i++)
        if (i == file.length || (start[i] != '?' && start[i] != file.data[i]))
            return false;
    return true;
}

static dunlin_status find_format(dn_image *image, dunlin_error *error)
{
    if (image->size == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the image is empty");
    for (size_t i = 0; i < DN_COUNT(signatures); i++) {
        if (!has_start(dn_image_bytes(image), signatures[i].start))
            continue;
        if ((image->format = signatures[i].format))
            return DUNLIN_OK;
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the file is %s, but an image must be PNG, JPEG or WebP",
                       signatures[i].name);
    }
    return dn_fail(error, DUNLIN_ERROR_INVALID, "the file is not a PNG, JPEG or WebP image");
}

dunlin_status dn_image_open(uint8_t *bytes, size_t size, dn_image *image, dunlin_error *error)
{
    *image = (dn_image){.size = size};
    image->bytes = bytes;
    if (size > DN_MAX_IMAGE_BYTES)
        return dn_fail_image_bytes(error);
    DN_TRY(find_format(image, error));
    dn_image_header header = {0};
    DN_TRY(image->format->read_header(dn_image_bytes(image), &header, error));
    if (header.width > DN_MAX_IMAGE_SIDE || header.height > DN_MAX_IMAGE_SIDE ||
        header.width * header.height > DN_MAX_IMAGE_PIXELS)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the image has %zu by %zu pixels; the limits are %d in all and %d on a side",
                       header.width, header.height, DN_MAX_IMAGE_PIXELS, DN_MAX_IMAGE_SIDE);
    unsigned given = header.exif_orientation ? header.exif_orientation : header.xmp_orientation;
    image->orientation = given ? given : 1;
    bool swaps = dn_orientation_swaps_sides(image->orientation);
    image->width = swaps ? header.height : header.width;
    image->height = swaps ? header.width : header.height;
    return DUNLIN_OK;
}

dunlin_status dn_image_open_url(dn_text_span url, dn_image *image, dunlin_error *error)
{
    *image = (dn_image){0};
    DN_TRY(dn_data_url_read(url, &image->bytes, &image->size, error));
    return dn_image_open(image->bytes, image->size, image, error);
}

dunlin_status dn_image_open_file(int fd, dn_image *image, dunlin_error *error)
{
    enum { READ_BYTES = 256 << 10 };
    *image = (dn_image){0};
    for (size_t capacity = 0; image->size <= DN_MAX_IMAGE_BYTES;) {
        if (!dn_reserve(&image->bytes, &capacity, image->size + READ_BYTES, 1))
            return dn_fail_memory(error);
        ssize_t count = read(fd, image->bytes + image->size, READ_BYTES);
        if (count == 0)
            break;
        if (count > 0)
            image->size += (size_t)count;
        else if (errno != EINTR)
            return dn_fail_errno(error, "read", "the image");
    }
    return dn_image_open(image->bytes, image->size, image, error);
}

void dn_image_close(dn_image *image)
{
    free(image->bytes);
    *image = (dn_image){0};
}

dunlin_status dn_image_decode(const dn_image *image, dn_pixels *pixels, dunlin_error *error)
{
    bool swaps = dn_orientation_swaps_sides(image->orientation);
    DN_TRY(dn_pixels_allocate(swaps ? image->height : image->width,
                              swaps ? image->width : image->height, pixels, error));
    dunlin_status status = image->format->decode(dn_image_bytes(image), pixels, error);
    if (status == DUNLIN_OK)
        status = dn_turn_upright(pixels, image->orientation, error);
    if (status != DUNLIN_OK) {
        free(pixels->rgb);
        pixels->rgb = NULL;
    }
    return status;
}
