#include "grammar/spelling.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { CACHED_RANGES = 1024, SECOND_PLANE = 0x10000 };

struct dn_spelled {
    uint32_t least, most, spelling;
    dn_expr expr;
};

/* How to write numbers: the lower digits have `bits` each, and the first has the rest. */
typedef struct numeral {
    unsigned bits, places;
    uint32_t first_offset, offset; /* added to a digit */
    dn_expr (*write)(dn_graph *graph, uint32_t least, uint32_t most);
} numeral;

static dn_expr numbers(dn_graph *graph, numeral form, uint32_t least, uint32_t most)
{
    if (least > most || form.places == 0)
        return least > most ? DN_NOTHING : DN_EMPTY;
    unsigned shift = form.bits * (form.places - 1);
    uint32_t mask = (1U << shift) - 1, first = least >> shift, last = most >> shift;
    if (first < last && (least & mask))
        return dn_either(graph, numbers(graph, form, least, least | mask),
                         numbers(graph, form, (least | mask) + 1, most));
    if (first < last && (most & mask) != mask)
        return dn_either(graph, numbers(graph, form, least, (most & ~mask) - 1),
                         numbers(graph, form, most & ~mask, most));
    numeral lower = {form.bits, form.places - 1, form.offset, form.offset, form.write};
    return dn_then(graph, form.write(graph, form.first_offset + first, form.first_offset + last),
                   numbers(graph, lower, least & mask, most & mask));
}

static dn_expr within(dn_graph *graph, numeral form, uint32_t least, uint32_t most, uint32_t from,
                      uint32_t to)
{
    return numbers(graph, form, (uint32_t)dn_max(least, from), (uint32_t)dn_min(most, to));
}

static dn_expr utf8(dn_graph *graph, uint32_t least, uint32_t most)
{
    static const struct {
        uint32_t from, to, places, lead;
    } lengths[] = {{0, 0x7f, 1, 0},
                   {0x80, 0x7ff, 2, 0xc0},
                   {0x800, DN_FIRST_SURROGATE - 1, 3, 0xe0},
                   {DN_LAST_SURROGATE + 1, SECOND_PLANE - 1, 3, 0xe0},
                   {SECOND_PLANE, DN_LAST_CHARACTER, 4, 0xf0}};
    dn_expr all = DN_NOTHING;
    for (size_t i = 0; i < DN_COUNT(lengths); i++)
        all = dn_either(graph, all,
                        within(graph,
                               (numeral){6, lengths[i].places, lengths[i].lead, 0x80, dn_symbols},
                               least, most, lengths[i].from, lengths[i].to));
    return all;
}

static dn_expr hex_digits(dn_graph *graph, uint32_t least, uint32_t most)
{
    uint32_t letter = (uint32_t)dn_max(least, 10);
    dn_expr letters = dn_either(graph, dn_symbols(graph, 'a' - 10 + letter, 'a' - 10 + most),
                                dn_symbols(graph, 'A' - 10 + letter, 'A' - 10 + most));
    return dn_either(graph, dn_symbols(graph, '0' + least, '0' + (uint32_t)dn_min(most, 9)),
                     letters);
}

static dn_expr escaped_units(dn_graph *graph, uint32_t least, uint32_t most)
{
    dn_expr digits = numbers(graph, (numeral){4, 4, 0, 0, hex_digits}, least, most);
    return digits ? dn_then(graph, dn_bytes(graph, "\\u", 2), digits) : DN_NOTHING;
}

static dn_expr json(dn_graph *graph, uint32_t least, uint32_t most)
{
    static const uint32_t raw[][2] = {{' ', '!'}, {'#', '['}, {']', DN_LAST_CHARACTER}};
    static const uint32_t units[][2] = {
        {0, ' ' - 1}, {0x7f, DN_FIRST_SURROGATE - 1}, {DN_LAST_SURROGATE + 1, SECOND_PLANE - 1}};
    static const char meanings[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    dn_expr all = DN_NOTHING, short_forms = DN_NOTHING;
    for (size_t i = 0; i < DN_COUNT(raw); i++) {
        all = dn_either(
            graph, all,
            within(graph, (numeral){0, 1, 0, 0, utf8}, least, most, raw[i][0], raw[i][1]));
        all = dn_either(graph, all,
                        within(graph, (numeral){0, 1, 0, 0, escaped_units}, least, most,
                               units[i][0], units[i][1]));
    }
    for (size_t i = 0; meanings[i]; i++)
        if ((uint32_t)meanings[i] >= least && (uint32_t)meanings[i] <= most)
            short_forms = dn_either(graph, short_forms, dn_symbol(graph, (uint32_t)letters[i]));
    if (short_forms)
        all = dn_either(graph, all, dn_then(graph, dn_symbol(graph, '\\'), short_forms));
    if (most < SECOND_PLANE)
        return all;
    numeral pair = {10, 2, DN_FIRST_SURROGATE, DN_FIRST_SURROGATE + 0x400, escaped_units};
    return dn_either(graph, all,
                     numbers(graph, pair, (uint32_t)dn_max(least, SECOND_PLANE) - SECOND_PLANE,
                             most - SECOND_PLANE));
}

dn_expr dn_spell_range(dn_graph *graph, uint32_t least, uint32_t most, dn_spelling spelling)
{
    if (!graph->spelled)
        graph->spelled = calloc(CACHED_RANGES, sizeof *graph->spelled);
    if (!graph->spelled)
        return dn_graph_fail_memory(graph);
    struct dn_spelled *cached =
        &graph->spelled[(dn_mix((uint64_t)least << 32 | most) + spelling) % CACHED_RANGES];
    if (!cached->expr || cached->least != least || cached->most != most ||
        cached->spelling != spelling)
        *cached = (struct dn_spelled){least, most, spelling,
                                      spelling == DN_AS_JSON   ? json(graph, least, most)
                                      : spelling == DN_AS_UTF8 ? utf8(graph, least, most)
                                                               : dn_symbols(graph, least, most)};
    return cached->expr;
}

dn_expr dn_spell_text(dn_graph *graph, const char *utf8_text, size_t length, dn_spelling spelling)
{
    const uint8_t *bytes = (const uint8_t *)utf8_text;
    dn_expr rest = DN_EMPTY;
    for (size_t start; length > 0 && dn_graph_ok(graph); length = start) {
        for (start = length - 1; start > 0 && (bytes[start] & 0xc0) == 0x80;)
            start--;
        int32_t character;
        utf8proc_ssize_t size = (utf8proc_ssize_t)(length - start);
        if (utf8proc_iterate(bytes + start, size, &character) != size)
            return dn_graph_fail(graph, "it has text that is not UTF-8");
        rest = dn_then(
            graph, dn_spell_range(graph, (uint32_t)character, (uint32_t)character, spelling), rest);
    }
    return rest;
}
