/* Turns nibbles into bytes, in registers or as a whole panel. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_NIBBLES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_NIBBLES_H

#include "executor/cpu/kernels/simd/integers/dots.h"

/* In both halves of each row's 32 bits. */
DN_INLINE dn_words load_multiple_pairs(const char *multiples, size_t half)
{
    ivec bytes = ivec_load_u8(multiples + half * LANES);
    return (
        dn_words)((dn_signed_words)ivec_or(ivec_shift_left(bytes, 8), ivec_shift_left(bytes, 24)) >>
                  8);
}

/* `constants` are the table and the mask of a nibble. */
DN_INLINE ivec load_levels(const char *unit, dn_codes codes, const ivec *constants, size_t second,
                           size_t half)
{
    if (codes == DN_CODES_BYTE)
        return ivec_load(unit + (2 * second + half) * sizeof(ivec));
    ivec pairs = ivec_load(unit + half * sizeof(ivec));
    return ivec_look_up(constants[0],
                        ivec_and(second ? ivec_shift_right(pairs, 4) : pairs, constants[1]));
}

/* Makes a level's byte DN_UNPACKED_CENTRE + multiple * (level - centre). Two neighbouring bytes are
 * multiplied as one number. Each ends between 0 and 255, so what carries between them cancels. */
typedef struct {
    dn_words times, plus;
} level_stretch;

DN_INLINE level_stretch load_stretch(const char *multiples, uint16_t centre, size_t half)
{
    dn_words times = load_multiple_pairs(multiples, half);
    return (level_stretch){times, (DN_UNPACKED_CENTRE - times * centre) * 0x0101};
}

/* Of a block's four columns of this number. */
DN_INLINE ivec load_as_bytes(const char *block, const ivec *constants, const level_stretch *stretch,
                             size_t four, size_t half)
{
    ivec levels = load_levels(block + four / 2 * unit_bytes(DN_CODES_NIBBLE), DN_CODES_NIBBLE,
                              constants, four % 2, half);
    return stretch ? (ivec)((dn_words)levels * stretch[half].times + stretch[half].plus) : levels;
}

DN_INLINE void unpack_block(char *out, const char *block, const ivec *constants,
                            const level_stretch *stretch)
{
    DN_UNROLL
    for (size_t i = 0; i < 2 * DN_BLOCK / 4; i++) {
        ivec bytes = load_as_bytes(block, constants, stretch, i / 2, i % 2);
        memcpy(out + i * sizeof bytes, &bytes, sizeof bytes);
    }
}

static void unpack_levels(char *out, const dn_panel_map *out_map, const dn_coded_panels *from)
{
    const dn_coding *coding = from->coding;
    const dn_panel_map map = from->map;
    const ivec constants[] = {ivec_load_table(coding->table), ivec_all(0x0f0f0f0f)};
    const bool multiplies = coding->has_multiples && DOTS_BYTES;
    const size_t first = from->first_block * DN_BLOCK, end = first + from->blocks * DN_BLOCK;
    const char *spans = from->first + dn_span_offset(PANEL_ROWS, first);
    const size_t factor_bytes = PANEL_ROWS * sizeof(float);
    memcpy(out, from->first, factor_bytes);
    memcpy(out + factor_bytes, spans, out_map->first_group - factor_bytes);
    out += out_map->first_group;

    const char *header = from->first + map.first_group + first / map.group * map.group_bytes;
    const char *unit = from->first + dn_unit_offset(&map, first);
    size_t group_end = first - first % map.group + map.group, out_group_end = first;
    for (size_t k = first; k < end; k += DN_BLOCK) {
        if (k == group_end) {
            header = unit;
            unit += map.codes;
            group_end += map.group;
        }
        if (k == out_group_end) {
            const char *scales = multiplies ? from->first + dn_span_offset(PANEL_ROWS, k) : header;
            for (size_t at = 0; at < out_map->codes; at += PANEL_ROWS)
                memcpy(out + at, scales + at, PANEL_ROWS);
            out += out_map->codes;
            out_group_end += out_map->group;
        }
        if (multiplies)
            unpack_block(out, unit, constants,
                         (level_stretch[]){load_stretch(header, coding->centre, 0),
                                           load_stretch(header, coding->centre, 1)});
        else
            unpack_block(out, unit, constants, NULL);
        unit += BLOCK_UNITS * unit_bytes(DN_CODES_NIBBLE);
        out += BLOCK_UNITS * unit_bytes(DN_CODES_BYTE);
    }
}

#endif
