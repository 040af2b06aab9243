#include "executor/cpu/packing/compact.h"

#include "base/memory.h"

#include <stdlib.h>

enum {
    MAGNITUDES = 8,
    HIGH_BYTES = 128, /* without the sign */
    WEIGHTS_PER_SAMPLE = 256,
    LEAST_SAMPLES = 4096,
    /* With more, adding them would cost a long prompt over 3%. */
    WEIGHTS_PER_ESCAPE = 512,
    LEAST_WEIGHTS = 4096,
    MOST_BLOCK_BYTES = 64 * DN_BLOCK * 2
};

static bool escapes(uint16_t bits, uint8_t least_high)
{
    return (unsigned)((bits >> 8 & 0x7f) - least_high) >= MAGNITUDES;
}

/* The window that holds most of a sample. It never has infinities. */
static uint8_t choose_least_high(const dn_matrix *matrix)
{
    const uint16_t *values = (const void *)matrix->panels;
    size_t count = dn_matrix_bytes(matrix) / sizeof *values, seen[HIGH_BYTES] = {0};
    for (size_t i = 0; i < dn_max(count / WEIGHTS_PER_SAMPLE, LEAST_SAMPLES); i++)
        seen[values[dn_mix(i) % count] >> 8 & 0x7f]++;
    size_t best = 1, most = 0;
    for (size_t least = 1; least + MAGNITUDES < HIGH_BYTES; least++) {
        size_t held = 0;
        for (size_t i = 0; i < MAGNITUDES; i++)
            held += seen[least + i];
        best = held > most ? least : best;
        most = dn_max(most, held);
    }
    return (uint8_t)best;
}

typedef struct {
    dn_escape *escapes;
    size_t count, room;
    uint32_t *first;
} listing;

/* Padding meets inputs of 0 or is never read, so it needs no escapes. */
static void list_pair(listing *list, const dn_matrix *matrix, size_t panel, size_t column,
                      uint8_t least_high)
{
    const uint16_t *values = (const void *)(matrix->panels + panel * matrix->panel_bytes);
    size_t rows = dn_min(matrix->panel_rows, matrix->rows - panel * matrix->panel_rows);
    for (size_t k = column; k < dn_min(column + 2, matrix->columns); k++)
        for (size_t row = 0; row < rows; row++) {
            uint16_t bits = values[dn_panel_index(DN_BF16, matrix->panel_rows, row, k)];
            if (escapes(bits, least_high) && list->count++ < list->room)
                list->escapes[list->count - 1] = (dn_escape){(uint32_t)k, (uint16_t)row, bits};
        }
}

static void list_escapes(listing *list, const dn_matrix *matrix, const dn_kernels *kernels,
                         uint8_t least_high)
{
    size_t panels = dn_divide_up(matrix->rows, matrix->panel_rows);
    const char *block = matrix->panels;
    char unused[MOST_BLOCK_BYTES];
    for (size_t panel = 0; panel < panels && list->count <= list->room; panel++) {
        for (size_t k = 0; k < matrix->columns; k += DN_BLOCK) {
            for (uint32_t pairs = kernels->compact(unused, block, least_high); pairs;
                 pairs &= pairs - 1)
                list_pair(list, matrix, panel, k + 2 * (size_t)__builtin_ctz(pairs), least_high);
            block += matrix->panel_rows * DN_BLOCK * sizeof(uint16_t);
        }
        list->first[panel + 1] = (uint32_t)list->count;
    }
}

static void rewrite(dn_matrix *matrix, const dn_kernels *kernels, uint8_t least_high,
                    const listing *list)
{
    size_t plain_bytes = dn_matrix_bytes(matrix), panels = plain_bytes / matrix->panel_bytes;
    size_t block_bytes = matrix->panel_rows * DN_BLOCK * sizeof(uint16_t);
    char *out = matrix->panels;
    for (size_t at = 0; at < plain_bytes; at += block_bytes, out += block_bytes / 4 * 3)
        kernels->compact(out, matrix->panels + at, least_high);
    matrix->panel_bytes = matrix->panel_bytes / 4 * 3;
    size_t escape_bytes = list->count * sizeof(dn_escape),
           index_bytes = (panels + 1) * sizeof(uint32_t);
    matrix->compact.escapes = memcpy(out, list->escapes, escape_bytes);
    matrix->compact.first_escape = memcpy(out + escape_bytes, list->first, index_bytes);
    for (size_t i = 0; i < MAGNITUDES; i++) {
        matrix->compact.high_bytes[i] = (uint8_t)(least_high + i);
        matrix->compact.high_bytes[MAGNITUDES + i] = (uint8_t)((least_high + i) | 0x80);
    }
    out += escape_bytes + index_bytes;
    dn_discard_huge_pages(out, (size_t)(matrix->panels + plain_bytes - out));
}

void dn_matrix_compact(dn_matrix *matrix, const dn_kernels *kernels)
{
    size_t weights = matrix->rows * matrix->columns;
    if (!kernels->compact || matrix->is_coded || matrix->type != DN_BF16 || weights < LEAST_WEIGHTS)
        return;
    listing list = {.room = weights / WEIGHTS_PER_ESCAPE};
    list.escapes = malloc(list.room * sizeof *list.escapes);
    list.first = calloc(matrix->rows / matrix->panel_rows + 2, sizeof *list.first);
    if (list.escapes && list.first) {
        uint8_t least_high = choose_least_high(matrix);
        list_escapes(&list, matrix, kernels, least_high);
        if (list.count <= list.room)
            rewrite(matrix, kernels, least_high, &list);
    }
    free(list.escapes);
    free(list.first);
}

const dn_escape *dn_first_escape(const dn_compaction *compact, size_t panel, size_t column)
{
    size_t low = compact->first_escape[panel], high = compact->first_escape[panel + 1];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compact->escapes[middle].column < column)
            low = middle + 1;
        else
            high = middle;
    }
    return compact->escapes + low;
}
