/* The softmax of a tile of scores. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_SOFTMAX_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_SOFTMAX_H

#include "executor/cpu/kernels/simd/functions.h"
#include "executor/cpu/kernels/simd/lanes.h"

/* The includer defines these. The first is 2^x for x up to 1, and exactly 0 for -infinity. The
 * second adds what it stores to the sums, so that the rounding of a dominant weight cancels. */
DN_INLINE vec weight_of(vec x);
DN_INLINE vec store_weights(char *out, vec first, vec second, vec sums);

DN_INLINE void hide_keys(float *scores, uint32_t seen)
{
    static const int32_t bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                   256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    DN_UNROLL
    for (size_t i = 0; i < DN_PAGE_LANES; i += LANES) {
        vec own = ivec_to_floats(ivec_and(ivec_all((int32_t)(seen >> i)), ivec_load(bits)));
        vec_store(scores + i,
                  vec_if_less(vec_all(0), own, vec_load(scores + i), vec_all(-INFINITY)));
    }
}

DN_INLINE void prepare_scores(const dn_softmax_tile *tile, size_t page)
{
    float *scores = tile->scores + page * DN_PAGE_LANES;
    const uint32_t *seen = tile->seen[page];
    const float *scales = tile->key_scales ? tile->key_scales[page] : NULL;
    const size_t rows = tile->rows;
    for (size_t row = 0; scales && row < rows; row++) {
        DN_UNROLL
        for (size_t i = 0; i < DN_PAGE_LANES; i += LANES) {
            float *at = scores + row * DN_SEGMENT_KEYS + i;
            vec_store(at, vec_mul(vec_load(at), vec_load(scales + i)));
        }
    }
    for (size_t row = 0; seen && row < rows; row++)
        hide_keys(scores + row * DN_SEGMENT_KEYS, seen[row]);
}

DN_INLINE float shift_for(const float *scores, size_t keys)
{
    vec peaks[] = {vec_all(DN_NO_SHIFT), vec_all(DN_NO_SHIFT)};
    for (size_t i = 0; i < keys; i += 2 * (size_t)LANES) {
        peaks[0] = vec_max(vec_load(scores + i), peaks[0]);
        peaks[1] = vec_max(vec_load(scores + i + LANES), peaks[1]);
    }
    return vec_round(fold_across(vec_max(peaks[0], peaks[1]), true))[0];
}

DN_INLINE void weigh_rows(const dn_softmax_tile *tile, size_t weight_bytes, bool scaled)
{
    const dn_softmax_tile own = *tile; /* which no store can change */
    const size_t row_bytes = DN_PAGE_LANES * weight_bytes;
    for (size_t row = 0; row < own.rows; row++) {
        const float *scores = own.scores + row * DN_SEGMENT_KEYS;
        float *state = own.states + row * own.state_stride;
        char *out = (char *)own.weights + row * row_bytes;
        vec shift = vec_all(state[DN_STATE_SHIFT]), sums = vec_all(0);
        for (size_t page = 0; page < own.page_count; page++, out += own.rows * row_bytes) {
            DN_UNROLL
            for (size_t i = 0; i < DN_PAGE_LANES;
                 i += 2 * (size_t)LANES, scores += 2 * (size_t)LANES) {
                vec first = weight_of(vec_sub(vec_load(scores), shift));
                vec second = weight_of(vec_sub(vec_load(scores + LANES), shift));
                if (scaled) {
                    sums = vec_add(sums, vec_add(first, second));
                    /* The maximum makes 0 of a NaN. */
                    const float *scales = own.value_scales[page] + i;
                    first = vec_mul(first, vec_max(vec_load(scales), vec_all(0)));
                    second = vec_mul(second, vec_max(vec_load(scales + LANES), vec_all(0)));
                }
                vec with_stored = store_weights(out + i * weight_bytes, first, second, sums);
                sums = scaled ? sums : with_stored;
            }
        }
        state[DN_STATE_SUM] = fold_lanes(sums, false);
    }
}

DN_INLINE void softmax_tile(const dn_softmax_tile *tile, dn_float_type operand)
{
    for (size_t page = 0; page < tile->page_count; page++)
        prepare_scores(tile, page);
    /* All shifts come first, so that no row waits for its own. */
    for (size_t row = 0; row < tile->rows; row++)
        tile->states[row * tile->state_stride + DN_STATE_SHIFT] =
            shift_for(tile->scores + row * DN_SEGMENT_KEYS, tile->page_count * DN_PAGE_LANES);
    if (tile->value_scales)
        weigh_rows(tile, dn_float_bytes(operand), true);
    else
        weigh_rows(tile, dn_float_bytes(operand), false);
}

#endif
