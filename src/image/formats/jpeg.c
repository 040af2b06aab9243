/* JPEG through libjpeg-turbo, with its default arithmetic, as in Pillow. */
#include "base/interrupt.h"
#include "base/numbers.h"
#include "image/formats/format.h"
#include "image/orientation.h"

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it first */

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten. Each walks the whole image, and may take only a few bytes. */
enum { MOST_SCANS = 100, INKS = 4 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    dn_text_span file, exif, xmp;
    dunlin_status status;
    dunlin_error *error;
} reader;

static void fail(j_common_ptr jpeg)
{
    reader *in = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    in->errors.format_message(jpeg, cause);
    int code = in->errors.msg_code;
    if (code == JERR_OUT_OF_MEMORY)
        in->status = dn_fail_memory(in->error);
    else if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED ||
             code == JERR_CONVERSION_NOTIMPL || code == JERR_IMAGE_TOO_BIG)
        in->status = dn_fail(in->error, DUNLIN_ERROR_INVALID,
                             "this kind of JPEG image is not supported (%s)", cause);
    else
        in->status = dn_fail_damaged(in->error, "JPEG", cause);
    longjmp(in->escape, 1);
}

/* After these warnings libjpeg would make up pixels. */
static void judge_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        fail(jpeg);
}

static void watch_progress(j_common_ptr jpeg)
{
    reader *in = jpeg->client_data;
    in->status = in->jpeg.input_scan_number > MOST_SCANS
                     ? dn_fail(in->error, DUNLIN_ERROR_INVALID,
                               "the JPEG image has more than the limit of %d scans", MOST_SCANS)
                     : dn_interrupt_check(in->error);
    if (in->status != DUNLIN_OK)
        longjmp(in->escape, 1);
}

/* libjpeg's own list of saved markers takes quadratic time. */
static boolean note_metadata(j_decompress_ptr jpeg)
{
    static const char xmp_signature[] = "http://ns.adobe.com/xap/1.0/";
    reader *in = jpeg->client_data;
    const JOCTET *next = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t length = dn_max(left < 2 ? 0 : (size_t)next[0] << 8 | next[1], 2);
    if (length > left) {
        ERREXIT(jpeg, JERR_INPUT_EOF);
        return FALSE;
    }
    dn_text_span body = {(const char *)next + 2, length - 2};
    if (!in->exif.data && dn_text_span_starts_with(body, DN_EXIF_SIGNATURE))
        in->exif = body;
    else if (dn_text_span_starts_with(body, (dn_text_span){xmp_signature, sizeof xmp_signature}))
        in->xmp = body;
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

typedef dunlin_status reading(reader *in, void *result);

static void read_guarded(reader *in, reading *read, void *result)
{
    if (setjmp(in->escape))
        return;
    jpeg_create_decompress(&in->jpeg);
    in->jpeg.progress = &in->progress;
    jpeg_mem_src(&in->jpeg, (const unsigned char *)in->file.data, in->file.length);
    jpeg_set_marker_processor(&in->jpeg, JPEG_APP0 + 1, note_metadata);
    jpeg_read_header(&in->jpeg, TRUE);
    in->status = read(in, result);
}

static dunlin_status read_file(dn_text_span file, reading *read, void *result, dunlin_error *error)
{
    reader in = {.progress.progress_monitor = watch_progress, .file = file, .error = error};
    in.jpeg.client_data = &in;
    in.jpeg.err = jpeg_std_error(&in.errors);
    in.errors.error_exit = fail;
    in.errors.emit_message = judge_message;
    read_guarded(&in, read, result);
    jpeg_destroy_decompress(&in.jpeg);
    return in.status;
}

static dunlin_status describe(reader *in, void *result)
{
    dn_image_header *header = result;
    header->width = in->jpeg.image_width;
    header->height = in->jpeg.image_height;
    header->xmp_orientation = in->xmp.data ? dn_xmp_orientation(in->xmp) : 0;
    return in->exif.data ? dn_exif_orientation(in->exif, &header->exif_orientation, in->error)
                         : DUNLIN_OK;
}

static dunlin_status read_header(dn_text_span file, dn_image_header *header, dunlin_error *error)
{
    return read_file(file, describe, header, error);
}

/* The inks are taken as inverted, which is how Adobe's programs write them. */
static void convert_inks(uint8_t *rgb, const uint8_t *inks, size_t width)
{
    for (size_t x = 0; x < width; x++, rgb += DN_COLOURS, inks += INKS) {
        unsigned light = inks[INKS - 1];
        for (size_t c = 0; c < DN_COLOURS; c++)
            rgb[c] = (uint8_t)(light - dn_divide_by_255((255U - inks[c]) * light));
    }
}

static dunlin_status read_pixels(reader *in, void *result)
{
    const dn_pixels *pixels = result;
    j_decompress_ptr jpeg = &in->jpeg;
    bool has_inks = jpeg->num_components == INKS;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * INKS, 1);
    while (jpeg->output_scanline < pixels->height) {
        JSAMPROW row = pixels->rgb + jpeg->output_scanline * pixels->width * DN_COLOURS;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(row, inks[0], pixels->width);
    }
    return DUNLIN_OK;
}

static dunlin_status decode(dn_text_span file, const dn_pixels *pixels, dunlin_error *error)
{
    dn_pixels target = *pixels;
    return read_file(file, read_pixels, &target, error);
}

const dn_image_format dn_jpeg_format = {read_header, decode};
