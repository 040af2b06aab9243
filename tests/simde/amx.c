#include "amx.h"

#include "base/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TILES = 8, MOST_ROWS = 16, MOST_ROW_BYTES = 64, LANES = MOST_ROW_BYTES / 4 };
/* Places in a configuration. */
enum { PALETTE = 0, START_ROW = 1, ROW_BYTES = 16, ROWS = 48, CONFIGURATION_BYTES = 64 };

static _Thread_local uint8_t configuration[CONFIGURATION_BYTES];
static _Thread_local union {
    uint8_t bytes[MOST_ROW_BYTES];
    uint16_t halves[2 * LANES];
    uint32_t words[LANES];
} tiles[TILES][MOST_ROWS];

bool amx_is_faulty;

static void require(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "AMX would fault: %s\n", rule);
    abort();
}

static size_t rows_of(int tile)
{
    return configuration[ROWS + tile];
}

static size_t row_bytes_of(int tile)
{
    return configuration[ROW_BYTES + 2 * tile] | (size_t)configuration[ROW_BYTES + 2 * tile + 1]
                                                     << 8;
}

void amx_load_configuration(const void *memory)
{
    memcpy(configuration, memory, sizeof configuration);
    memset(tiles, 0, sizeof tiles);
    require(configuration[PALETTE] <= 1, "the palette is 0 or 1");
    if (configuration[PALETTE] == 0)
        memset(configuration, 0, sizeof configuration);
    for (size_t i = START_ROW; i < ROW_BYTES; i++)
        require(configuration[i] == 0, "reserved bytes are 0, and only a restart has a start row");
    for (int tile = 0; tile < 2 * TILES; tile++) {
        require(rows_of(tile) <= MOST_ROWS && row_bytes_of(tile) <= MOST_ROW_BYTES,
                "a tile has at most 16 rows of 64 bytes");
        require(!rows_of(tile) == !row_bytes_of(tile), "a tile has both sizes or neither");
        require(tile < TILES || !rows_of(tile), "there are eight tiles");
    }
}

void amx_store_configuration(void *memory)
{
    memcpy(memory, configuration, sizeof configuration);
}

static void require_configured(int tile)
{
    require(tile >= 0 && tile < TILES && rows_of(tile), "this thread has configured the tile");
    require(row_bytes_of(tile) % 4 == 0, "a row is whole 32-bit lanes");
}

void amx_zero(int tile)
{
    require_configured(tile);
    memset(tiles[tile], 0, sizeof tiles[tile]);
}

void amx_load(int tile, const void *base, size_t stride)
{
    amx_zero(tile);
    for (size_t row = 0; row < rows_of(tile); row++)
        memcpy(&tiles[tile][row], (const char *)base + row * stride, row_bytes_of(tile));
}

void amx_store(int tile, void *base, size_t stride)
{
    require_configured(tile);
    for (size_t row = 0; row < rows_of(tile); row++)
        memcpy((char *)base + row * stride, &tiles[tile][row], row_bytes_of(tile));
}

/* Returns the depth in lanes. */
static size_t require_product(int sums, int left, int right)
{
    require_configured(sums);
    require_configured(left);
    require_configured(right);
    require(sums != left && sums != right && left != right, "a product has three tiles");
    require(rows_of(sums) == rows_of(left), "the sums have the left side's rows");
    require(row_bytes_of(sums) == row_bytes_of(right), "the sums have the right side's columns");
    require(row_bytes_of(left) / 4 == rows_of(right), "both sides have one depth");
    return rows_of(right) - amx_is_faulty;
}

static float flushed(float x)
{
    return fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

/* The first and the second values of the pairs have a sum each, which meet only at the end. */
void amx_dot_bf16(int sums, int left, int right)
{
    size_t depth = require_product(sums, left, right);
    for (size_t m = 0; m < rows_of(sums); m++)
        for (size_t n = 0; n < row_bytes_of(sums) / 4; n++) {
            float parts[2] = {0, 0};
            for (size_t k = 0; k < 2 * depth; k++) {
                float a = flushed(dn_from_bf16(tiles[left][m].halves[k]));
                float b = flushed(dn_from_bf16(tiles[right][k / 2].halves[2 * n + k % 2]));
                parts[k % 2] = flushed(fmaf(a, b, parts[k % 2]));
            }
            uint32_t *sum = &tiles[sums][m].words[n];
            *sum = dn_float_bits(
                flushed(flushed(dn_float_from_bits(*sum)) + flushed(parts[0] + parts[1])));
        }
}

void amx_dot_bytes(int sums, int left, int right)
{
    size_t depth = require_product(sums, left, right);
    for (size_t m = 0; m < rows_of(sums); m++)
        for (size_t n = 0; n < row_bytes_of(sums) / 4; n++)
            for (size_t k = 0; k < 4 * depth; k++)
                tiles[sums][m].words[n] += (uint32_t)((int8_t)tiles[left][m].bytes[k] *
                                                      tiles[right][k / 4].bytes[4 * n + k % 4]);
}
