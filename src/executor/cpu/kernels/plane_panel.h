/* A panel of a coding with `bits`. It starts with its rows' factors. With spans, each span's two
 * numbers come next, before that span's blocks. A block has its groups' scales, then any minimums,
 * both as multiples if there are spans, and then its codes.
 *
 * The codes lie in *planes* of four, two and one of their bits, from the lowest on. A plane is made
 * of lines with four bytes for each row, which are four neighbouring columns, as dot-product
 * instructions take them. A byte's further fields hold the next fours. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_PLANE_PANEL_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_PLANE_PANEL_H

#include "quant/coding.h"

enum { DN_PLANE_BLOCK = DN_SPAN_GROUP, DN_SPAN_BLOCKS = DN_SPAN / DN_PLANE_BLOCK };

/* In bytes. */
typedef struct {
    size_t span_bytes; /* before a span's blocks */
    size_t term_bytes; /* of a group's scales, or of its minimums */
    size_t header_bytes, block_bytes;
} dn_plane_map;

static inline dn_plane_map dn_plane_map_for(const dn_coding *coding, size_t panel_rows)
{
    size_t kinds = coding->has_minimums ? 2 : 1;
    dn_plane_map map = {coding->has_spans ? kinds * panel_rows * sizeof(uint16_t) : 0,
                        panel_rows * (coding->has_spans ? 1 : dn_scale_bytes(coding->scales))};
    map.header_bytes = kinds * map.term_bytes * (coding->group < DN_PLANE_BLOCK ? 2 : 1);
    map.block_bytes = map.header_bytes + panel_rows * coding->bits * DN_PLANE_BLOCK / 8;
    return map;
}

static inline size_t dn_plane_block_offset(const dn_plane_map *map, size_t panel_rows, size_t block)
{
    return panel_rows * sizeof(float) + (block / DN_SPAN_BLOCKS + 1) * map->span_bytes +
           block * map->block_bytes;
}

/* Of the span that has this block. */
static inline size_t dn_plane_span_offset(const dn_plane_map *map, size_t panel_rows, size_t block)
{
    return dn_plane_block_offset(map, panel_rows, block - block % DN_SPAN_BLOCKS) - map->span_bytes;
}

/* Whether a nibble's value is not the code itself. */
static inline bool dn_has_levels(const dn_coding *coding)
{
    return coding->codes == DN_CODES_NIBBLE && coding->table[1] != 1;
}

/* One row's share of a block. A weight is its value times its group's scale, plus its minimum. */
typedef struct {
    int16_t values[DN_PLANE_BLOCK];
    float scales[2], minimums[2];
} dn_plane_row;

static inline dn_plane_row dn_plane_row_at(const dn_coding *coding, const char *panel,
                                           size_t panel_rows, size_t row, size_t block)
{
    dn_plane_map map = dn_plane_map_for(coding, panel_rows);
    const char *header = panel + dn_plane_block_offset(&map, panel_rows, block);
    const char *span = panel + dn_plane_span_offset(&map, panel_rows, block);
    size_t groups = coding->group < DN_PLANE_BLOCK ? 2 : 1;
    float factor = dn_load_scale(panel, row, DN_SCALES_F32);
    dn_plane_row out = {.values = {0}};
    for (size_t i = 0; i < groups << coding->has_minimums; i++) {
        const char *terms = header + i * map.term_bytes;
        (i < groups ? out.scales : out.minimums)[i % groups] =
            coding->has_spans ? dn_load_scale(span, i / groups * panel_rows + row, DN_SCALES_F16) *
                                    factor * (float)(int8_t)terms[row]
                              : dn_load_scale(terms, row, coding->scales) * factor;
    }
    const uint8_t *lines = (const uint8_t *)header + map.header_bytes + 4 * row;
    for (unsigned width = 4, low = 0; width; width /= 2) {
        if (!(coding->bits & width))
            continue;
        for (size_t k = 0; k < DN_PLANE_BLOCK; k++) {
            size_t bit = k / 4 * width;
            unsigned field = lines[(low + bit / 8) * 4 * panel_rows + k % 4] >> bit % 8;
            out.values[k] = (int16_t)(out.values[k] | (int)(field & ((1U << width) - 1)) << low);
        }
        low += width;
    }
    for (size_t k = 0; k < DN_PLANE_BLOCK; k++)
        out.values[k] =
            (int16_t)((dn_has_levels(coding) ? coding->table[out.values[k]] : out.values[k]) -
                      coding->centre);
    return out;
}

static inline float dn_plane_weight(const dn_coding *coding, const dn_plane_row *row, size_t k)
{
    size_t group = k >= coding->group;
    return (float)row->values[k] * row->scales[group] + row->minimums[group];
}

#endif
