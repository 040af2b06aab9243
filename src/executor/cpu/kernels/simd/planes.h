/* Reads panels whose codes lie in planes, and decodes them to floats. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PLANES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PLANES_H

#include "executor/cpu/kernels/plane_panel.h"
#include "executor/cpu/kernels/simd/groups.h"

/* What a loop is compiled for. */
typedef struct {
    unsigned bits;
    bool has_minimums, has_levels;
} plane_kind;

DN_INLINE size_t groups_in_block(plane_kind kind)
{
    return kind.bits == 4 || kind.bits == 5 ? 1 : 2;
}

/* The bits that one plane has of four columns, in their place. */
DN_INLINE ivec load_plane(const char *lines, unsigned bits, unsigned width, size_t four,
                          size_t half)
{
    const int low = (int)(bits & ~(2 * width - 1)), bit = (int)(four * width % 8);
    ivec line = ivec_load(lines + (2 * ((size_t)low + four * width / 8) + half) * sizeof(ivec));
    line = bit > low   ? ivec_shift_right(line, (unsigned char)(bit - low))
           : bit < low ? ivec_shift_left(line, (unsigned char)(low - bit))
                       : line;
    return ivec_and(line, ivec_all((int)((((1U << width) - 1) << low) * 0x01010101)));
}

/* The values of a block's four columns of this number, for one half of the rows. */
DN_INLINE ivec load_plane_values(const char *lines, plane_kind kind, ivec table, size_t four,
                                 size_t half)
{
    const unsigned widest = kind.bits & 4 ? 4 : 2, rest = kind.bits - widest;
    ivec codes = load_plane(lines, kind.bits, widest, four, half);
    if (rest)
        codes = ivec_or(codes, load_plane(lines, kind.bits, rest, four, half));
    return kind.has_levels ? ivec_look_up(table, codes) : codes;
}

/* What a span's scales, or else its minimums, are multiplied by. */
DN_INLINE vec load_span_factors(const dn_coding *coding, const char *panel, const char *span,
                                bool of_minimums, size_t half)
{
    vec factors = load_factors(panel, half);
    if (!coding->has_spans)
        return factors;
    return vec_mul(load_scales(DN_SCALES_F16, span, 2 * (size_t)of_minimums + half), factors);
}

DN_INLINE vec load_plane_terms(bool has_spans, dn_scales type, const char *terms, size_t half)
{
    return has_spans               ? vec_load_i8(terms + half * LANES)
           : type == DN_SCALES_F16 ? load_scales(DN_SCALES_F16, terms, half)
                                   : load_scales(DN_SCALES_F32, terms, half);
}

DN_INLINE void decode_plane_block(float *out, const dn_coded_tile *tile, const dn_plane_map *map,
                                  plane_kind kind, size_t block, size_t half)
{
    const dn_coding *coding = tile->coding;
    const char *header = tile->panel + dn_plane_block_offset(map, PANEL_ROWS, block);
    const char *span = tile->panel + dn_plane_span_offset(map, PANEL_ROWS, block);
    const size_t groups = groups_in_block(kind), fours = DN_BLOCK / 4 / groups;
    const ivec table = ivec_load_table(coding->table);
    const vec centre = vec_all(coding->centre);
    DN_UNROLL
    for (size_t group = 0; group < groups; group++) {
        vec terms[2] = {vec_all(0), vec_all(0)};
        for (size_t i = 0; i <= kind.has_minimums; i++)
            terms[i] =
                vec_mul(load_span_factors(coding, tile->panel, span, i, half),
                        load_plane_terms(coding->has_spans, coding->scales,
                                         header + (i * groups + group) * map->term_bytes, half));
        DN_UNROLL
        for (size_t four = group * fours; four < (group + 1) * fours; four++) {
            ivec values = load_plane_values(header + map->header_bytes, kind, table, four, half);
            for (size_t k = 0; k < 4; k++, values = ivec_shift_right(values, 8)) {
                vec value = vec_sub(ivec_to_floats(ivec_and(values, ivec_all(0xff))), centre);
                vec_store(out + (4 * four + k) * PANEL_ROWS + half * LANES,
                          vec_fma(value, terms[0], terms[1]));
            }
        }
    }
}

DN_INLINE void decode_plane_kind(float *out, const dn_coded_tile *tile, plane_kind kind)
{
    const dn_plane_map map = dn_plane_map_for(tile->coding, PANEL_ROWS);
    for (size_t i = 0; i < 2 * tile->blocks; i++)
        decode_plane_block(out + i / 2 * DN_BLOCK * PANEL_ROWS, tile, &map, kind,
                           tile->first_block + i / 2, i % 2);
}

/* Expands run(kind) for each kind that GGUF has. */
#define DN_WITH_CONSTANT_KIND(coding, run)                                                         \
    switch ((coding)->bits) {                                                                      \
    case 2:                                                                                        \
        run(((plane_kind){2, true}));                                                              \
        break;                                                                                     \
    case 3:                                                                                        \
        run(((plane_kind){3}));                                                                    \
        break;                                                                                     \
    case 4:                                                                                        \
        if ((coding)->has_minimums)                                                                \
            run(((plane_kind){4, true}));                                                          \
        else                                                                                       \
            run(((plane_kind){4, false, true}));                                                   \
        break;                                                                                     \
    case 5:                                                                                        \
        if ((coding)->has_minimums)                                                                \
            run(((plane_kind){5, true}));                                                          \
        else                                                                                       \
            run(((plane_kind){5}));                                                                \
        break;                                                                                     \
    default:                                                                                       \
        run(((plane_kind){6}));                                                                    \
    }

static inline void decode_planes(float *out, const dn_coded_tile *tile)
{
#define KIND(kind) decode_plane_kind(out, tile, kind)
    DN_WITH_CONSTANT_KIND(tile->coding, KIND)
#undef KIND
}

#endif
