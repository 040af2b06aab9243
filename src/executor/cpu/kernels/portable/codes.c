/* Decodes quantised panels in plain C. */
#include "executor/cpu/kernels/kernels.h"

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS };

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
                uint8_t code = dn_code_at(tile->coding, unit, PANEL_ROWS, row, i);
                float value = tile->coding->codes == DN_CODES_FP8 ? dn_from_fp8(code) : (float)code;
                *out++ = (value - terms[row].zero) * terms[row].scale;
            }
    }
}

void dn_kernels_add_portable_codes(dn_kernels *kernels)
{
    kernels->decode = decode;
    dn_kernels_add_portable_integers(kernels);
    dn_kernels_add_portable_planes(kernels);
}
