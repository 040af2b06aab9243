/* A panel of a quantised matrix is its rows' factors, then for each group its scales, zeros and
 * codes, so that a kernel reads one stream. With multiples, the spans' scales follow the factors,
 * and a group has its multiples in place of scales. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_CODED_PANEL_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_CODED_PANEL_H

#include "quant/coding.h"

/* Where things lie in a panel, in bytes. */
typedef struct {
    size_t group; /* never 0 */
    size_t first_group, group_bytes;
    size_t zeros, codes; /* within a group, whose scales come first */
    size_t unit_bytes;   /* of DN_GROUP_UNIT columns */
} dn_panel_map;

/* Where the scales of the span with column k lie. */
static inline size_t dn_span_offset(size_t panel_rows, size_t k)
{
    return panel_rows * (sizeof(float) + k / DN_SPAN * sizeof(uint16_t));
}

/* `depth` is the padded number of columns. */
static inline dn_panel_map dn_panel_map_for(const dn_coding *coding, size_t panel_rows,
                                            size_t depth)
{
    dn_panel_map map = {
        .group = coding->group ? coding->group : depth,
        .first_group = dn_span_offset(panel_rows, coding->has_multiples ? depth + DN_SPAN - 1 : 0),
        .zeros = panel_rows * (coding->has_multiples ? 1 : dn_scale_bytes(coding->scales)),
        .unit_bytes = panel_rows * DN_GROUP_UNIT / (coding->codes == DN_CODES_NIBBLE ? 2 : 1),
    };
    map.codes = map.zeros + (coding->has_zeros ? panel_rows : 0);
    map.group_bytes = map.codes + map.group / DN_GROUP_UNIT * map.unit_bytes;
    return map;
}

/* Which byte of a unit has column k, below DN_GROUP_UNIT, of a row. Integers lie four to a 32-bit
 * lane, as dot-product instructions take them; columns 4 to 7 are the high nibbles. An FP8 lane
 * has a pair of columns, each for a row of both halves of the panel. */
static inline size_t dn_code_index(dn_codes codes, size_t panel_rows, size_t row, size_t k)
{
    size_t half = row >= panel_rows / 2;
    if (codes == DN_CODES_FP8)
        return k / 2 * 2 * panel_rows + (row - half * panel_rows / 2) * 4 + k % 2 * 2 + half;
    return (codes == DN_CODES_BYTE ? k / 4 * 4 * panel_rows : 0) + row * 4 + k % 4;
}

/* A byte as it is, or a nibble's level. */
static inline uint8_t dn_code_at(const dn_coding *coding, const char *unit, size_t panel_rows,
                                 size_t row, size_t k)
{
    uint8_t code = (uint8_t)unit[dn_code_index(coding->codes, panel_rows, row, k)];
    return coding->codes == DN_CODES_NIBBLE ? coding->table[k < 4 ? code & 15 : code >> 4] : code;
}

/* Where the unit with column k starts. */
static inline size_t dn_unit_offset(const dn_panel_map *map, size_t k)
{
    return map->first_group + k / map->group * map->group_bytes + map->codes +
           k % map->group / DN_GROUP_UNIT * map->unit_bytes;
}

/* A weight's three terms. */
typedef struct {
    float value, zero, scale;
} dn_coded_terms;

static inline dn_coded_terms dn_coded_terms_at(const dn_coding *coding, const dn_panel_map *map,
                                               const char *panel, size_t panel_rows, size_t row,
                                               size_t k)
{
    const char *header = panel + map->first_group + k / map->group * map->group_bytes;
    uint8_t code =
        dn_code_at(coding, panel + dn_unit_offset(map, k), panel_rows, row, k % DN_GROUP_UNIT);
    bool fp8 = coding->codes == DN_CODES_FP8;
    float scale = coding->has_multiples
                      ? dn_load_scale(panel + dn_span_offset(panel_rows, k), row, DN_SCALES_BF16) *
                            (float)(int8_t)header[row]
                      : dn_load_scale(header, row, coding->scales);
    return (dn_coded_terms){
        fp8 ? dn_from_fp8(code) : (float)code,
        fp8                 ? 0
        : coding->has_zeros ? (uint8_t)header[map->zeros + row]
                            : coding->centre,
        scale * dn_load_scale(panel, row, DN_SCALES_F32),
    };
}

static inline float dn_coded_weight(const dn_coding *coding, const dn_panel_map *map,
                                    const char *panel, size_t panel_rows, size_t row, size_t k)
{
    dn_coded_terms terms = dn_coded_terms_at(coding, map, panel, panel_rows, row, k);
    return (terms.value - terms.zero) * terms.scale;
}

#endif
