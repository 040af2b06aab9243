#include "executor/cpu/products/escapes.h"

#include "executor/cpu/packing/compact.h"

static const dn_escape *first_escape(const dn_slab *slab, size_t panel, size_t block)
{
    return dn_first_escape(&slab->matrix->compact, slab->strip->first_panel + panel,
                           block * DN_BLOCK);
}

static inline void add_as(const dn_slab *slab, dn_float_type type, dn_range blocks, size_t token,
                          float *restrict sums)
{
    size_t tokens = dn_operand_tile_tokens(&slab->input->operand, token);
    const char *tile = dn_operand_tile(&slab->input->operand, token, 0);
    for (size_t p = 0; p < slab->strip->panels; p++, sums += slab->matrix->panel_rows) {
        const dn_escape *end = first_escape(slab, p, blocks.first + blocks.count);
        for (const dn_escape *next = first_escape(slab, p, blocks.first); next < end; next++) {
            dn_escape escape = *next;
            float excess = dn_escape_excess(&slab->matrix->compact, escape);
            size_t at = escape.column / DN_BLOCK * tokens * DN_BLOCK + escape.column % DN_BLOCK;
#pragma GCC unroll 4
            for (size_t t = 0; t < tokens; t++)
                sums[t * DN_SUMS_STRIDE + escape.lane] +=
                    excess * dn_load_float(tile, at + t * DN_BLOCK, type);
        }
    }
}

void dn_add_escapes(const dn_slab *slab, dn_range blocks, size_t token, float *sums)
{
    if (slab->input->operand.feed == DN_FEED_BF16)
        add_as(slab, DN_BF16, blocks, token, sums);
    else
        add_as(slab, DN_F32, blocks, token, sums);
}

void dn_restore_escapes(const dn_slab *slab, size_t panel)
{
    uint16_t *plain = dn_slab_unpacked(slab, panel);
    const dn_escape *end = first_escape(slab, panel, slab->first_block + slab->blocks);
    for (const dn_escape *at = first_escape(slab, panel, slab->first_block); at < end; at++) {
        size_t column = at->column - slab->first_block * DN_BLOCK;
        plain[dn_panel_index(DN_BF16, slab->matrix->panel_rows, at->lane, column)] = at->bits;
    }
}
