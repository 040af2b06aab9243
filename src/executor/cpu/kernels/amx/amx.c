/* Adds to the avx512bf16 tier products on Intel's matrix unit. That rounds BF16 sums in its own
 * way, a block at a time, so it takes every count of tokens, and weights that need unpacking take a
 * slab.
 *
 * It has run only against the model of the instructions in tests/simde/amx.h. */
#include "executor/cpu/kernels/amx/bytes.h"

#include "executor/cpu/kernels/simd/probe.h"

static void add_scaled(const dn_tile *tile, size_t panel)
{
    _Alignas(64) float run_sums[AMX_TOKENS][PANEL_ROWS];
    store_tiles(run_sums, sizeof run_sums[0], tile->tokens);
    for (size_t half = 0; half < 2; half++) {
        size_t row = panel * PANEL_ROWS + half * LANES;
        vec scale = vec_load(tile->scales + row);
        for (size_t t = 0; t < tile->tokens; t++) {
            float *total = tile->sums + t * tile->sums_stride + row;
            vec_store(total, vec_fma(vec_load(run_sums[t] + half * LANES), scale,
                                     tile->resume ? vec_load(total) : vec_all(0)));
        }
    }
}

static void multiply_bf16(const dn_tile *tile)
{
    const size_t tokens = tile->tokens, stride = tile->sums_stride * sizeof(float);
    configure_tiles(tokens);
    for (size_t p = 0; p < tile->panel_count; p++) {
        if (tile->resume && !tile->scales)
            load_tiles(tile->sums + p * PANEL_ROWS, stride, tokens);
        else
            clear_tiles(tokens);
        const char *x = tile->x, *weights = tile->panels[p], *ahead = tile->ahead[p];
        for (size_t block = 0; block < tile->blocks; block++) {
            ahead = prefetch_span(ahead, tile->ahead_step * STEP_BYTES / 64);
            MULTIPLY_STEP(_tile_dpbf16ps, weights, x, tokens);
            weights += STEP_BYTES;
            x += tokens * TILE_ROW_BYTES;
        }
        if (tile->scales)
            add_scaled(tile, p);
        else
            store_tiles(tile->sums + p * PANEL_ROWS, stride, tokens);
    }
}

static double probe_arithmetic(size_t rounds, dn_feed feed)
{
    if (feed != DN_FEED_BF16)
        return probe_multiply_add(rounds, feed);
    double lanes;
    REPEAT_IN_TILES(_tile_dpbf16ps, rounds, lanes);
    return 4 * lanes;
}

static double probe_integers(size_t rounds, dn_codes codes)
{
    (void)codes;
    double lanes;
    REPEAT_IN_TILES(_tile_dpbsud, rounds, lanes);
    return 8 * lanes;
}

void dn_kernels_add_amx(dn_kernels *kernels)
{
    kernels->name = "amx";
    kernels->needs_check = true;
    kernels->multiply_bf16 = multiply_bf16;
    kernels->bf16_tile_tokens = AMX_TOKENS;
    kernels->multiply_compact_bf16 = kernels->multiply_fp8_bf16 = NULL;
    kernels->integers.multiply_tall_bytes = multiply_tall_bytes;
    kernels->integers.tall_lanes = AMX_TOKENS;
    kernels->probe_integers = probe_integers;
    kernels->probe_arithmetic = probe_arithmetic;
}
