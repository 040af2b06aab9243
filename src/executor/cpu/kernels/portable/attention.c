/* Attention's kernels in plain C: the specification of the others. */
#include "executor/cpu/kernels/attention_kernels.h"

#include <float.h>
#include <math.h>

enum { LANES = DN_PAGE_LANES };

/* One block of a panel as floats, [k][lane]. */
static inline void read_block(float *restrict out, const char *restrict block, dn_float_type type)
{
    for (size_t k = 0; k < LANES; k++)
        for (size_t lane = 0; lane < LANES; lane++)
            out[k * LANES + lane] =
                dn_load_float(block, dn_page_index(type, DN_F32, lane, k), type);
}

static void accumulate_block(float *sums, const float *block, const float *x)
{
    float lanes[LANES];
    memcpy(lanes, sums, sizeof lanes);
    for (size_t k = 0; k < LANES; k++) {
#pragma GCC unroll 32
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += block[k * LANES + lane] * x[k];
    }
    memcpy(sums, lanes, sizeof lanes);
}

static inline void multiply(const dn_page_tile *tile, dn_float_type type)
{
    for (size_t page = 0; page < tile->page_count; page++)
        for (size_t block = 0; block < tile->blocks; block++) {
            size_t panel = tile->of_values ? block : page, depth = tile->of_values ? page : block;
            float numbers[DN_PAGE_BLOCK];
            read_block(numbers, tile->pages[page] + block * DN_PAGE_BLOCK * dn_float_bytes(type),
                       type);
            for (size_t row = 0; row < tile->rows; row++) {
                float *sums = tile->sums + row * tile->sums_stride + panel * LANES;
                if (depth == 0)
                    memset(sums, 0, LANES * sizeof *sums);
                accumulate_block(sums, numbers,
                                 (const float *)tile->x + (depth * tile->rows + row) * LANES);
            }
        }
}

static void multiply_f32(const dn_page_tile *tile)
{
    multiply(tile, DN_F32);
}

static void multiply_bf16(const dn_page_tile *tile)
{
    multiply(tile, DN_BF16);
}

static void multiply_fp8(const dn_page_tile *tile)
{
    multiply(tile, DN_FP8);
}

static void multiply_i8(const dn_page_tile *tile)
{
    multiply(tile, DN_I8);
}

static inline void widen(uint16_t *out, const char *panels, size_t blocks, dn_float_type type)
{
    for (size_t k = 0; k < blocks * LANES; k++)
        for (size_t lane = 0; lane < LANES; lane++)
            out[dn_page_index(DN_BF16, DN_F32, lane, k)] =
                dn_to_bf16(dn_load_float(panels, dn_page_index(type, DN_F32, lane, k), type));
}

static void widen_fp8(void *out, const char *panels, size_t blocks)
{
    widen(out, panels, blocks, DN_FP8);
}

static void widen_i8(void *out, const char *panels, size_t blocks)
{
    widen(out, panels, blocks, DN_I8);
}

static void softmax(const dn_softmax_tile *tile)
{
    for (size_t row = 0; row < tile->rows; row++) {
        float *score_S = tile->scores + row * DN_SEGMENT_KEYS, peak = DN_NO_SHIFT;
        for (size_t key = 0; key < tile->page_count * LANES; key++) {
            const uint32_t *seen = tile->seen[key / LANES];
            if (tile->key_scales)
                score_S[key] *= tile->key_scales[key / LANES][key % LANES];
            if (seen && !(seen[row] >> key % LANES & 1))
                score_S[key] = -INFINITY;
            peak = score_S[key] > peak ? score_S[key] : peak;
        }
        float shift = rintf(peak);
        double sum = 0;
        for (size_t key = 0; key < tile->page_count * LANES; key++) {
            float weight = exp2f(score_S[key] - shift);
            sum += weight;
            if (tile->value_scales)
                weight *= fmaxf(tile->value_scales[key / LANES][key % LANES], 0);
            ((float *)tile->weights)[(key / LANES * tile->rows + row) * LANES + key % LANES] =
                weight;
        }
        tile->states[row * tile->state_stride + DN_STATE_SHIFT] = shift;
        tile->states[row * tile->state_stride + DN_STATE_SUM] = (float)sum;
    }
}

static void merge(float *totals, const float *parts, size_t rows, size_t stride)
{
    for (size_t row = 0; row < rows; row++, totals += stride, parts += stride) {
        float factors[2];
        dn_merge_headers(totals, parts, factors);
        for (size_t i = DN_STATE_VALUES; i < stride; i++)
            totals[i] = totals[i] * factors[0] + parts[i] * factors[1];
    }
}

static void rotate(float *x, size_t count, size_t stride, const float *turn, size_t dims,
                   bool interleaved)
{
    for (size_t head = 0; head < count; head++, x += stride)
        for (size_t i = 0; i < dims / 2; i++) {
            size_t first = interleaved ? 2 * i : i, second = first + (interleaved ? 1 : dims / 2);
            float a = x[first], b = x[second];
            x[first] = a * turn[first] - b * turn[second];
            x[second] = b * turn[first] + a * turn[second];
        }
}

static float largest_magnitude(const float *x, size_t count)
{
    float peak = 0, unless_finite = 0;
    for (size_t i = 0; i < count; i++) {
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
        unless_finite += 0 * x[i];
    }
    return peak + unless_finite;
}

static void put(const dn_page_form *form, void *panel, size_t lane, size_t k, float x, float scale)
{
    size_t index = dn_page_index(form->type, form->operand, lane, k);
    if (form->type == DN_F32)
        ((float *)panel)[index] = x;
    else if (form->type == DN_BF16)
        ((uint16_t *)panel)[index] = dn_to_bf16(x);
    else if (form->type == DN_FP8)
        ((uint8_t *)panel)[index] = dn_to_fp8(x / scale);
    else
        ((int8_t *)panel)[index] = (int8_t)lrintf(x / scale);
}

static void put_key(const dn_page_form *form, char *panels, size_t slot, const float *x,
                    size_t dims, float scale)
{
    for (size_t dim = 0; dim < dims; dim++)
        put(form, panels, slot, dim, x[dim], scale);
}

static void put_value(const dn_page_form *form, char *panels, size_t slot, const float *x,
                      size_t dims, float scale)
{
    for (size_t dim = 0; dim < dims; dim++)
        put(form, panels, dim % LANES, dim - dim % LANES + slot, x[dim], scale);
}

/* This tier has only forms with an operand of F32. */
static dn_query_grid feed_query(void *out, size_t stride, dn_float_type operand, const float *query,
                                size_t dims, float factor)
{
    (void)operand;
    for (size_t dim = 0; dim < dn_round_up(dims, LANES); dim++) {
        float *block = (void *)((char *)out + dim / LANES * stride);
        block[dim % LANES] = dim < dims ? query[dim] * factor : 0;
    }
    return (dn_query_grid){0};
}

static void transpose(void *values, const void *keys, size_t blocks)
{
    for (size_t dim = 0; dim < blocks * LANES; dim++)
        for (size_t key = 0; key < LANES; key++)
            ((uint16_t *)
                 values)[dn_page_index(DN_BF16, DN_F32, dim % LANES, dim - dim % LANES + key)] =
                ((const uint16_t *)keys)[dn_page_index(DN_BF16, DN_F32, key, dim)];
}

dn_attention_kernels dn_portable_attention_kernels(void)
{
    return (dn_attention_kernels){
        .tile_rows = DN_MAX_TILE_ROWS,
        .exact =
            {
                [DN_F32] = {DN_F32, DN_F32, multiply_f32, softmax, .shrink = 1},
                [DN_BF16] = {DN_BF16, DN_F32, multiply_bf16, softmax, .shrink = 1},
                [DN_FP8] = {DN_FP8, DN_F32, multiply_fp8, softmax, widen_fp8, multiply_bf16, 1},
                [DN_I8] = {DN_I8, DN_F32, multiply_i8, softmax, widen_i8, multiply_bf16, 1},
            },
        .rotate = rotate,
        .largest_magnitude = largest_magnitude,
        .put_key = put_key,
        .put_value = put_value,
        .feed_query = feed_query,
        .transpose = transpose,
        .merge = merge,
    };
}
