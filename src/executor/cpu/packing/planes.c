#include "executor/cpu/packing/planes.h"

#include <string.h>

size_t dn_plane_panel_bytes(dn_plane_shape shape)
{
    dn_plane_map map = dn_plane_map_for(shape.coding, shape.panel_rows);
    size_t last = dn_divide_up(dn_max(shape.columns, 1), DN_PLANE_BLOCK) - 1;
    return dn_round_up(dn_plane_block_offset(&map, shape.panel_rows, last) + map.block_bytes, 64);
}

/* One row's bytes of the plane with `width` of the `bits`, if there is one. */
static inline void pack_plane(char *lines, size_t line_bytes, const uint32_t *fours, unsigned bits,
                              unsigned width)
{
    const unsigned low = bits & ~(2 * width - 1), fields = 8 / width;
    if (!(bits & width))
        return;
#pragma GCC unroll 4
    for (unsigned line = 0; line < width; line++) {
        uint32_t packed = 0;
#pragma GCC unroll 8
        for (unsigned i = 0; i < fields; i++)
            packed |= (fours[line * fields + i] >> low & ((1U << width) - 1) * 0x01010101)
                      << i * width;
        memcpy(lines + (low + line) * line_bytes, &packed, sizeof packed);
    }
}

/* Of `count` groups, from the row's entry `first` on. */
static inline void pack_terms(const dn_coding *coding, const dn_plane_map *map, char *out,
                              size_t lane, const void *terms, dn_range entries)
{
    size_t size = coding->has_spans ? 1 : dn_scale_bytes(coding->scales);
    for (size_t i = 0; i < entries.count; i++)
        for (size_t byte = 0; byte < size; byte++)
            out[i * map->term_bytes + lane * size + byte] =
                ((const char *)terms)[(entries.first + i) * size + byte];
}

static void pack_span(dn_plane_shape shape, char *panel, const dn_weight_rows *from, size_t row,
                      size_t lane, size_t span)
{
    const dn_coding coding = *shape.coding;
    const dn_plane_map map = dn_plane_map_for(&coding, shape.panel_rows);
    size_t C = shape.columns, groups = dn_groups_in(&coding, C),
           each = DN_PLANE_BLOCK / coding.group;
    char *at = panel + dn_plane_span_offset(&map, shape.panel_rows, span * DN_SPAN_BLOCKS);
    for (size_t i = 0; coding.has_spans && i <= coding.has_minimums; i++)
        memcpy(at + (i * shape.panel_rows + lane) * sizeof(uint16_t),
               from->spans + 2 * (row * dn_divide_up(C, DN_SPAN) + span) + i, sizeof(uint16_t));
    at += map.span_bytes;
    for (size_t k = span * DN_SPAN; k < dn_min((span + 1) * DN_SPAN, C);
         k += DN_PLANE_BLOCK, at += map.block_bytes) {
        size_t group = k / DN_PLANE_BLOCK * each;
        dn_range entries = {row * groups + group, dn_min(each, groups - group)};
        pack_terms(&coding, &map, at, lane, coding.has_spans ? from->multiples : from->scales,
                   entries);
        if (coding.has_minimums)
            pack_terms(&coding, &map, at + each * map.term_bytes, lane,
                       coding.has_spans ? from->minimum_multiples : from->minimums, entries);
        uint32_t fours[DN_PLANE_BLOCK / 4] = {0};
        if (C - k >= sizeof fours)
            memcpy(fours, from->codes + row * C + k, sizeof fours);
        else
            memcpy(fours, from->codes + row * C + k, C - k);
        char *lines = at + map.header_bytes + 4 * lane;
        pack_plane(lines, 4 * shape.panel_rows, fours, coding.bits, 4);
        pack_plane(lines, 4 * shape.panel_rows, fours, coding.bits, 2);
        pack_plane(lines, 4 * shape.panel_rows, fours, coding.bits, 1);
    }
}

/* A span of each row in turn, so that both sides stay in the first-level cache. */
void dn_pack_planes(dn_plane_shape shape, char *panel, const dn_weight_rows *from, dn_range rows)
{
    memcpy(panel, from->factors + rows.first, rows.count * sizeof(float));
    for (size_t span = 0; span * DN_SPAN < shape.columns; span++)
        for (size_t lane = 0; lane < rows.count; lane++)
            pack_span(shape, panel, from, rows.first + lane, lane, span);
}

void dn_read_plane_row(dn_plane_shape shape, const char *panel, size_t row, float *out)
{
    for (size_t first = 0; first < shape.columns; first += DN_PLANE_BLOCK) {
        dn_plane_row block =
            dn_plane_row_at(shape.coding, panel, shape.panel_rows, row, first / DN_PLANE_BLOCK);
        for (size_t k = 0; k < dn_min(DN_PLANE_BLOCK, shape.columns - first); k++)
            out[first + k] = dn_plane_weight(shape.coding, &block, k);
    }
}
