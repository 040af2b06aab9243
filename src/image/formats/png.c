/* PNG through libpng. Like Pillow, this heeds no gamma, profile or background, and of an animation
 * takes the image that a plain reader shows. */
#include "base/interrupt.h"
#include "base/numbers.h"
#include "image/formats/format.h"
#include "image/orientation.h"

#include <openssl/crypto.h>
#include <png.h>
#include <stdlib.h>

enum {
    MOST_TEXT_CHUNKS = 64, /* later ones are skipped */
    /* libpng inflates whatever follows the last row, which may be a thousand times the file. */
    SPARE_BYTES_FOR_A_ROW = 256 << 10,
    RGBA = DN_COLOURS + 1,
};

typedef struct {
    png_structp png;
    png_infop info;
    dn_text_span unread;
    size_t allowance; /* of bytes that may still be read */
    bool lacks_memory;
    void *scratch; /* here, since a failure leaves by longjmp */
    dunlin_status status;
    dunlin_error *error;
} reader;

static void fail(png_structp png, const char *cause)
{
    reader *in = png_get_error_ptr(png);
    in->status =
        in->lacks_memory ? dn_fail_memory(in->error) : dn_fail_damaged(in->error, "PNG", cause);
    png_longjmp(png, 1);
}

static void ignore(png_structp png, const char *warning)
{
    (void)png;
    (void)warning;
}

static void *allocate(png_structp png, png_alloc_size_t size)
{
    void *memory = malloc(size);
    ((reader *)png_get_mem_ptr(png))->lacks_memory |= !memory;
    return memory;
}

static void read_bytes(png_structp png, png_bytep bytes, size_t count)
{
    reader *in = png_get_io_ptr(png);
    if (count > in->unread.length)
        png_error(png, "the file ends too soon");
    if (count > in->allowance)
        png_error(png, "too much data for its size");
    memcpy(bytes, in->unread.data, count);
    in->unread = dn_subspan(in->unread, count, in->unread.length);
    in->allowance -= count;
}

typedef dunlin_status reading(reader *in, void *result);

static void read_guarded(reader *in, reading *read, void *result)
{
    if (setjmp(png_jmpbuf(in->png)))
        return;
    png_set_read_fn(in->png, in, read_bytes);
    png_set_user_limits(in->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours say more */
    png_set_keep_unknown_chunks(in->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    in->status = read(in, result);
}

static dunlin_status read_file(dn_text_span file, reading *read, void *result, dunlin_error *error)
{
    reader in = {.unread = file, .allowance = SIZE_MAX, .error = error};
    in.png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &in, fail, ignore, &in, allocate, NULL);
    in.info = png_create_info_struct(in.png);
    if (in.info)
        read_guarded(&in, read, result);
    if (!in.info || in.lacks_memory)
        in.status = dn_fail_memory(error);
    png_destroy_read_struct(&in.png, &in.info, NULL);
    free(in.scratch);
    return in.status;
}

/* ImageMagick's form of EXIF: three lines of heading, and then lines of hexadecimal. */
static dunlin_status read_profile(const char *text, unsigned *orientation, dunlin_error *error)
{
    dn_buffer exif = {0};
    for (int lines = 0; *text; text++) {
        lines += *text == '\n';
        int high = OPENSSL_hexchar2int((unsigned char)text[0]);
        int low = OPENSSL_hexchar2int((unsigned char)text[1]);
        if (lines >= 3 && high >= 0 && low >= 0) {
            dn_buffer_append_byte(&exif, (char)(high << 4 | low));
            text++;
        }
    }
    dunlin_status status = exif.failed
                               ? dn_fail_memory(error)
                               : dn_exif_orientation(dn_text_span_of(&exif), orientation, error);
    dn_buffer_free(&exif);
    return status;
}

static dunlin_status read_start(reader *in, void *result)
{
    dn_image_header *header = result;
    png_set_keep_unknown_chunks(in->png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                (png_const_bytep) "tEXt\0zTXt\0iTXt", 3);
    png_set_chunk_cache_max(in->png, MOST_TEXT_CHUNKS);
    png_read_info(in->png, in->info);
    header->width = png_get_image_width(in->png, in->info);
    header->height = png_get_image_height(in->png, in->info);
    png_textp texts = NULL;
    int count = png_get_text(in->png, in->info, &texts, NULL);
    for (int i = 0; i < count; i++) {
        const char *text = texts[i].text;
        if (strcmp(texts[i].key, "XML:com.adobe.xmp") == 0)
            header->xmp_orientation = dn_xmp_orientation((dn_text_span){text, strlen(text)});
        else if (strcmp(texts[i].key, "Raw profile type exif") == 0)
            DN_TRY(read_profile(text, &header->exif_orientation, in->error));
    }
    return DUNLIN_OK;
}

/* The chunk may follow the pixels, and libpng would decode them to get there. */
static dn_text_span find_exif(dn_text_span file)
{
    enum { SIGNATURE = 8, FIELD = 4, FRAME = 3 * FIELD }; /* a length, a name and a checksum */
    for (size_t at = SIGNATURE; at + FRAME <= file.length;) {
        const char *name = file.data + at + FIELD;
        size_t length = png_get_uint_32((png_const_bytep)file.data + at);
        if (length > file.length - at - FRAME || memcmp(name, "IEND", FIELD) == 0)
            break;
        if (memcmp(name, "eXIf", FIELD) == 0)
            return (dn_text_span){name + FIELD, length};
        at += FRAME + length;
    }
    return (dn_text_span){0};
}

static dunlin_status read_header(dn_text_span file, dn_image_header *header, dunlin_error *error)
{
    DN_TRY(read_file(file, read_start, header, error));
    dn_text_span exif = find_exif(file);
    return exif.data ? dn_exif_orientation(exif, &header->exif_orientation, error) : DUNLIN_OK;
}

/* The colours that the values of a palette or of grey stand for. */
static void make_colours(const reader *in, uint8_t colours[256 * DN_COLOURS])
{
    png_colorp palette = NULL;
    png_bytep alphas = NULL;
    png_color_16p clear = NULL;
    int colour_count = 0, alpha_count = 0;
    png_get_PLTE(in->png, in->info, &palette, &colour_count);
    bool has_clear = png_get_tRNS(in->png, in->info, &alphas, &alpha_count, &clear);
    bool is_grey = png_get_color_type(in->png, in->info) == PNG_COLOR_TYPE_GRAY;
    size_t depth = dn_min(png_get_bit_depth(in->png, in->info), 8);
    for (int value = 0; value < 256; value++) {
        uint8_t rgba[RGBA] = {0, 0, 0, 255};
        if (is_grey) {
            int grey = value * (255 / ((1 << depth) - 1)) & 255;
            memset(rgba, grey, DN_COLOURS);
            if (has_clear && (depth == 1 ? value : grey) == (clear->gray & 255))
                rgba[DN_COLOURS] = 0;
        } else if (value < colour_count) {
            png_color colour = palette[value];
            uint8_t alpha = value < alpha_count ? alphas[value] : 255;
            memcpy(rgba, (uint8_t[]){colour.red, colour.green, colour.blue, alpha}, RGBA);
        }
        dn_put_on_white(colours + (size_t)value * DN_COLOURS, rgba, 1);
    }
}

/* `size` is the bytes of a pixel in `row`. 16-bit grey stays for narrow_grey. vLLM leaves RGB as it
 * is even if one colour is marked as clear. */
static void convert_row(uint8_t *rgb, const uint8_t *row, size_t width, size_t size,
                        const uint8_t *colours)
{
    if (size == RGBA) {
        dn_put_on_white(rgb, row, width);
    } else if (size == DN_COLOURS) {
        memcpy(rgb, row, width * DN_COLOURS);
    } else {
        for (size_t x = 0; x < width; x++)
            if (size == 1)
                memcpy(rgb + x * DN_COLOURS, colours + (size_t)row[x] * DN_COLOURS, DN_COLOURS);
            else
                memcpy(rgb + x * DN_COLOURS, row + 2 * x, 2);
    }
}

/* Pillow clips 16-bit grey at 255, which makes a scan or a depth map white. So that is followed
 * only where it loses nothing, and otherwise the upper byte is taken, as of colours. */
static void narrow_grey(const reader *in, const dn_pixels *pixels)
{
    png_color_16p clear = NULL;
    bool has_clear = png_get_tRNS(in->png, in->info, NULL, NULL, &clear), is_deep = false;
    uint8_t *end = pixels->rgb + pixels->width * pixels->height * DN_COLOURS;
    for (const uint8_t *pixel = pixels->rgb; pixel < end && !is_deep; pixel += DN_COLOURS)
        is_deep = pixel[0];
    for (uint8_t *pixel = pixels->rgb; pixel < end; pixel += DN_COLOURS) {
        bool is_clear = has_clear && png_get_uint_16(pixel) == clear->gray;
        memset(pixel, is_clear ? 255 : pixel[!is_deep], DN_COLOURS);
    }
}

static dunlin_status read_pixels(reader *in, void *result)
{
    const dn_pixels *pixels = result;
    png_read_info(in->png, in->info);
    uint8_t colours[256 * DN_COLOURS];
    make_colours(in, colours);
    int type = png_get_color_type(in->png, in->info);
    png_set_packing(in->png);
    if (type != PNG_COLOR_TYPE_GRAY)
        png_set_strip_16(in->png);
    if (type == PNG_COLOR_TYPE_GRAY_ALPHA)
        png_set_gray_to_rgb(in->png);
    int passes = png_set_interlace_handling(in->png);
    png_read_update_info(in->png, in->info);

    size_t row_bytes = png_get_rowbytes(in->png, in->info), kept = passes > 1 ? pixels->height : 1;
    if (!(in->scratch = calloc(kept, row_bytes)))
        return dn_fail_memory(in->error);
    for (int pass = 1; pass <= passes; pass++)
        for (size_t y = 0; y < pixels->height; y++) {
            DN_TRY(dn_interrupt_check(in->error));
            uint8_t *row = (uint8_t *)in->scratch + y % kept * row_bytes;
            in->allowance = 4 * row_bytes + SPARE_BYTES_FOR_A_ROW;
            png_read_row(in->png, row, NULL);
            if (pass == passes)
                convert_row(pixels->rgb + y * pixels->width * DN_COLOURS, row, pixels->width,
                            row_bytes / pixels->width, colours);
        }
    if (row_bytes / pixels->width == 2)
        narrow_grey(in, pixels);
    return DUNLIN_OK;
}

static dunlin_status decode(dn_text_span file, const dn_pixels *pixels, dunlin_error *error)
{
    dn_pixels target = *pixels;
    return read_file(file, read_pixels, &target, error);
}

const dn_image_format dn_png_format = {read_header, decode};
