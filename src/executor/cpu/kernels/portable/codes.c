/* The kernels for quantised panels in plain C. */
#include "executor/cpu/kernels/kernels.h"

#include <float.h>
#include <math.h>

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS };

static inline uint8_t code_at(const dn_coding *coding, const char *unit, size_t row, size_t k)
{
    uint8_t code = (uint8_t)unit[dn_code_index(coding->codes, PANEL_ROWS, row, k)];
    return coding->codes == DN_CODES_NIBBLE ? coding->table[k < 4 ? code & 15 : code >> 4] : code;
}

static void decode(float *out, const dn_coded_tile *tile)
{
    size_t first = tile->first_block * DN_BLOCK;
    dn_coded_terms terms[PANEL_ROWS];
    for (size_t k = first; k < first + tile->blocks * DN_BLOCK; k += DN_GROUP_UNIT) {
        for (size_t row = 0; row < PANEL_ROWS && (k == first || k % tile->map.group == 0); row++)
            terms[row] =
                dn_coded_terms_at(tile->coding, &tile->map, tile->panel, PANEL_ROWS, row, k);
        const char *unit = tile->panel + dn_unit_offset(&tile->map, k);
        for (size_t i = 0; i < DN_GROUP_UNIT; i++)
            for (size_t row = 0; row < PANEL_ROWS; row++) {
                uint8_t code = code_at(tile->coding, unit, row, i);
                float value = tile->coding->codes == DN_CODES_FP8 ? dn_from_fp8(code) : (float)code;
                *out++ = (value - terms[row].zero) * terms[row].scale;
            }
    }
}

/* One row's weights in a block, with the zero taken off. */
static void unpack_block(const dn_coded_tile *tile, size_t block, size_t row, int zero,
                         int16_t *weights)
{
    const char *unit = tile->panel + dn_unit_offset(&tile->map, block * DN_BLOCK);
    for (size_t k = 0; k < DN_BLOCK; k++)
        weights[k] =
            (int16_t)(code_at(tile->coding, unit + k / DN_GROUP_UNIT * tile->map.unit_bytes, row,
                              k % DN_GROUP_UNIT) -
                      zero);
}

static void multiply_integers(const dn_coded_tile *tile)
{
    for (size_t t = 0; t < tile->tokens && !tile->resume; t++)
        memset(tile->sums + t * tile->sums_stride, 0, PANEL_ROWS * sizeof(float));
    for (size_t first = 0; first < tile->blocks; first += tile->chunk_blocks)
        for (size_t row = 0; row < PANEL_ROWS; row++) {
            dn_coded_terms terms =
                dn_coded_terms_at(tile->coding, &tile->map, tile->panel, PANEL_ROWS, row,
                                  (tile->first_block + first) * DN_BLOCK);
            int32_t dots[DN_MAX_TILE_TOKENS] = {0};
            for (size_t block = first; block < dn_min(first + tile->chunk_blocks, tile->blocks);
                 block++) {
                int16_t weights[DN_BLOCK];
                unpack_block(tile, tile->first_block + block, row, (int)terms.zero, weights);
                const int8_t *x = (const int8_t *)tile->x + block * tile->tokens * DN_BLOCK;
                for (size_t t = 0; t < tile->tokens; t++)
                    for (size_t k = 0; k < DN_BLOCK; k++)
                        dots[t] += weights[k] * x[t * DN_BLOCK + k];
            }
            for (size_t t = 0; t < tile->tokens; t++)
                tile->sums[t * tile->sums_stride + row] +=
                    (float)dots[t] * (terms.scale * tile->chunks[first * tile->tokens + t].scale);
        }
}

static dn_chunk feed_int8(int8_t *out, size_t stride, const float *x, size_t x_stride,
                          size_t blocks, float scale, float zero)
{
    if (scale == 0) {
        float peak = 0;
        for (size_t i = 0; i < blocks * DN_BLOCK; i++)
            peak = fmaxf(peak, fabsf(x[i / DN_BLOCK * x_stride + i % DN_BLOCK]));
        scale = fmaxf(peak / 127, FLT_MIN);
    }
    float sum = 0;
    for (size_t i = 0; i < blocks * DN_BLOCK; i++) {
        float code = rintf(x[i / DN_BLOCK * x_stride + i % DN_BLOCK] / scale + zero);
        code = code < -128 ? -128 : code > 127 ? 127 : code;
        out[i / DN_BLOCK * stride + i % DN_BLOCK] = (int8_t)(isnan(code) ? 0 : code);
        sum += code;
    }
    return isnan(sum) ? (dn_chunk){.scale = sum} : (dn_chunk){.scale = scale, .sum = sum};
}

void dn_kernels_add_portable_codes(dn_kernels *kernels)
{
    kernels->decode = decode;
    kernels->multiply_integers[DN_CODES_BYTE] = multiply_integers;
    kernels->multiply_integers[DN_CODES_NIBBLE] = multiply_integers;
    kernels->feed_int8 = feed_int8;
}
