/* The width is changed first, and rounded to bytes, and then the height. Both are weighted sums of
 * whole lines in 16-bit fixed point: for the width, a strip of rows is turned on its side. */
#include "image/resize.h"

#include "base/interrupt.h"
#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LANES = 16, STRIP_ROWS = 16, COLUMN_BYTES = STRIP_ROWS * DN_COLOURS, MOST_BITS = 22 };

/* The lines that make up one new line. */
typedef struct {
    size_t first, count;
    int16_t *weights; /* a 0 follows them */
} window;

typedef struct {
    window *windows; /* the allocation also holds the weights */
    int bits;        /* behind the weights' point */
} filter;

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double shape(dn_resampling resampling, double x)
{
    x = fabs(x);
    if (resampling == DN_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (resampling == DN_LANCZOS)
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* Gives the largest weight. */
static double weigh_window(dn_resampling resampling, const window *lines, double centre,
                           double shrinkage, double *weights)
{
    double sum = 0, largest = 0;
    for (size_t j = 0; j < lines->count; j++) {
        weights[j] = shape(resampling, ((double)(lines->first + j) - centre + 0.5) * shrinkage);
        sum += weights[j];
    }
    for (size_t j = 0; j < lines->count; j++) {
        weights[j] /= sum;
        largest = fmax(largest, weights[j]);
    }
    return largest;
}

static dunlin_status make_filter(size_t from, size_t to, dn_resampling resampling, filter *made,
                                 dunlin_error *error)
{
    double scale = (double)from / (double)to, stretch = fmax(scale, 1), largest = 0;
    double reach = (resampling == DN_BILINEAR ? 1 : resampling == DN_BICUBIC ? 2 : 3) * stretch;
    size_t room = (size_t)ceil(reach) * 2 + 2;
    double *exact = calloc(to * room, sizeof *exact);
    window *windows = exact ? calloc(to, sizeof *windows + room * sizeof(int16_t)) : NULL;
    if (!windows) {
        free(exact);
        return dn_fail_memory(error);
    }
    for (size_t i = 0; i < to; i++) {
        double centre = scale * ((double)i + 0.5);
        size_t first = (size_t)fmax(centre - reach + 0.5, 0);
        size_t end = dn_min((size_t)(centre + reach + 0.5), from);
        windows[i] =
            (window){first, dn_min(end - first, room - 1), (int16_t *)(windows + to) + i * room};
        largest = fmax(
            largest, weigh_window(resampling, &windows[i], centre, 1 / stretch, exact + i * room));
    }
    *made = (filter){windows};
    while (made->bits < MOST_BITS && lround(ldexp(largest, made->bits + 1)) <= INT16_MAX)
        made->bits++;
    for (size_t i = 0; i < to * room; i++)
        windows[0].weights[i] = (int16_t)lround(exact[i] * (1 << made->bits));
    free(exact);
    return DUNLIN_OK;
}

#ifdef __SSE2__
static inline __m128i add_products(__m128i sums, __m128i pairs, __m128i weights)
{
    return _mm_add_epi32(sums, _mm_madd_epi16(pairs, weights));
}

/* Takes two lines at a time, since one instruction adds the products of a pair. */
static inline void sum_lanes(uint8_t out[LANES], const uint8_t *in, size_t stride,
                             const window *lines, int bits)
{
    __m128i zero = _mm_setzero_si128(), a = _mm_set1_epi32((1 << bits) / 2), b = a, c = a, d = a;
    for (size_t j = 0; j < lines->count; j += 2) {
        __m128i one = _mm_loadu_si128((const void *)(in + j * stride));
        __m128i other =
            j + 1 < lines->count ? _mm_loadu_si128((const void *)(in + (j + 1) * stride)) : zero;
        int32_t pair;
        memcpy(&pair, lines->weights + j, sizeof pair);
        __m128i weights = _mm_set1_epi32(pair);
        __m128i low = _mm_unpacklo_epi8(one, other), high = _mm_unpackhi_epi8(one, other);
        a = add_products(a, _mm_unpacklo_epi8(low, zero), weights);
        b = add_products(b, _mm_unpackhi_epi8(low, zero), weights);
        c = add_products(c, _mm_unpacklo_epi8(high, zero), weights);
        d = add_products(d, _mm_unpackhi_epi8(high, zero), weights);
    }
    __m128i low = _mm_packs_epi32(_mm_srai_epi32(a, bits), _mm_srai_epi32(b, bits));
    __m128i high = _mm_packs_epi32(_mm_srai_epi32(c, bits), _mm_srai_epi32(d, bits));
    _mm_storeu_si128((void *)out, _mm_packus_epi16(low, high));
}
#else
static inline void sum_lanes(uint8_t out[LANES], const uint8_t *in, size_t stride,
                             const window *lines, int bits)
{
    int32_t sums[LANES] = {0};
    for (size_t j = 0; j < lines->count; j++)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += in[j * stride + lane] * lines->weights[j];
    for (size_t lane = 0; lane < LANES; lane++) {
        int32_t value = (sums[lane] + (1 << bits) / 2) >> bits;
        out[lane] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}
#endif

/* Makes line `index` from lines of `bytes` each. Reads and writes up to LANES bytes too many. */
static void sum_lines(uint8_t *out, const uint8_t *in, size_t bytes, const filter *by, size_t index)
{
    window lines = by->windows[index];
    for (size_t at = 0; at < bytes; at += LANES)
        sum_lanes(out + at, in + lines.first * bytes + at, bytes, &lines, by->bits);
}

static dunlin_status change_height(const dn_pixels *from, const dn_pixels *to, const filter *by,
                                   dunlin_error *error)
{
    size_t row_bytes = to->width * DN_COLOURS;
    for (size_t y = 0; y < to->height; y++) {
        DN_TRY(dn_interrupt_check(error));
        sum_lines(to->rgb + y * row_bytes, from->rgb, row_bytes, by, y);
    }
    return DUNLIN_OK;
}

/* Copies `rows` rows of `columns` pixels into columns. A pixel moves as one word, whose last byte
 * the next pixel overwrites. */
static void transpose(uint8_t *out, size_t out_stride, const uint8_t *in, size_t in_stride,
                      size_t rows, size_t columns)
{
    for (size_t x = 0; x < columns; x++)
        for (size_t y = 0; y < rows; y++)
            memcpy(out + x * out_stride + y * DN_COLOURS, in + y * in_stride + x * DN_COLOURS,
                   sizeof(uint32_t));
}

static dunlin_status change_width(const dn_pixels *from, const dn_pixels *to, const filter *by,
                                  dunlin_error *error)
{
    uint8_t *before = calloc(from->width + to->width + 1, COLUMN_BYTES);
    if (!before)
        return dn_fail_memory(error);
    uint8_t *after = before + from->width * COLUMN_BYTES;
    size_t from_bytes = from->width * DN_COLOURS, to_bytes = to->width * DN_COLOURS;
    dunlin_status status = DUNLIN_OK;
    for (size_t top = 0; top < to->height && status == DUNLIN_OK; top += STRIP_ROWS) {
        size_t rows = dn_min(STRIP_ROWS, to->height - top);
        transpose(before, COLUMN_BYTES, from->rgb + top * from_bytes, from_bytes, rows,
                  from->width);
        for (size_t x = 0; x < to->width; x++)
            sum_lines(after + x * COLUMN_BYTES, before, COLUMN_BYTES, by, x);
        transpose(to->rgb + top * to_bytes, to_bytes, after, COLUMN_BYTES, to->width, rows);
        status = dn_interrupt_check(error);
    }
    free(before);
    return status;
}

/* Changes the width or the height. */
static dunlin_status change_side(const dn_pixels *source, size_t width, size_t height,
                                 dn_resampling resampling, dn_pixels *resized, dunlin_error *error)
{
    bool is_width = width != source->width;
    filter by;
    DN_TRY(make_filter(is_width ? source->width : source->height, is_width ? width : height,
                       resampling, &by, error));
    dunlin_status status = dn_pixels_allocate(width, height, resized, error);
    if (status == DUNLIN_OK)
        status = (is_width ? change_width : change_height)(source, resized, &by, error);
    free(by.windows);
    if (status != DUNLIN_OK) {
        free(resized->rgb);
        resized->rgb = NULL;
    }
    return status;
}

dunlin_status dn_pixels_resize(const dn_pixels *source, size_t width, size_t height,
                               dn_resampling resampling, dn_pixels *resized, dunlin_error *error)
{
    *resized = (dn_pixels){0};
    if (width == source->width && height == source->height) {
        DN_TRY(dn_pixels_allocate(width, height, resized, error));
        memcpy(resized->rgb, source->rgb, width * height * DN_COLOURS);
        return DUNLIN_OK;
    }
    if (width == source->width || height == source->height)
        return change_side(source, width, height, resampling, resized, error);
    dn_pixels between;
    DN_TRY(change_side(source, width, source->height, resampling, &between, error));
    dunlin_status status = change_side(&between, width, height, resampling, resized, error);
    free(between.rgb);
    return status;
}
