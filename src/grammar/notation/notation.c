#include "grammar/notation/notation.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MOST_RANGES = 4096, MOST_ROUNDS = 1000000, LAST_LETTER_WITH_CASE = 0x1e943 };

typedef struct {
    uint32_t least, most;
} range;

typedef struct {
    range ranges[MOST_RANGES];
    size_t count;
} character_set;

dn_expr dn_cursor_fail(dn_cursor *cursor, const char *problem)
{
    size_t line = 1;
    const char *line_start = cursor->start;
    for (const char *at = cursor->start; dn_graph_ok(cursor->graph) && at < cursor->at; at++)
        if (*at == '\n') {
            line++;
            line_start = at + 1;
        }
    if (line == 1)
        dn_graph_fail(cursor->graph, "%s at byte %td", problem, cursor->at - line_start);
    else
        dn_graph_fail(cursor->graph, "%s at byte %td of line %zu", problem, cursor->at - line_start,
                      line);
    cursor->at = cursor->end;
    return DN_NOTHING;
}

bool dn_cursor_take(dn_cursor *cursor, const char *text)
{
    size_t length = strlen(text);
    bool found =
        (size_t)(cursor->end - cursor->at) >= length && memcmp(cursor->at, text, length) == 0;
    cursor->at += found ? length : 0;
    return found;
}

bool dn_cursor_sees(dn_cursor cursor, const char *text)
{
    return dn_cursor_take(&cursor, text);
}

dn_cursor dn_grammar_cursor(dn_graph *graph, const char *text, size_t length)
{
    dn_cursor cursor = {graph, text, text, text + length, DN_AS_UTF8};
    dn_cursor_take(&cursor, "\xef\xbb\xbf");
    return cursor;
}

static void add_range(dn_cursor *cursor, character_set *set, uint32_t least, uint32_t most)
{
    if (set->count == MOST_RANGES)
        dn_cursor_fail(cursor, "a class has more than the limit of 4096 ranges");
    else
        set->ranges[set->count++] = (range){least, most};
}

static int by_start(const void *left, const void *right)
{
    uint32_t a = ((const range *)left)->least, b = ((const range *)right)->least;
    return (a > b) - (a < b);
}

/* Replaces the ranges from `first` on by the gaps between them. */
static void invert(dn_cursor *cursor, character_set *set, size_t first)
{
    qsort(set->ranges + first, set->count - first, sizeof(range), by_start);
    size_t end = set->count;
    uint32_t next = 0;
    set->count = first;
    for (size_t i = first; i < end; i++) {
        range taken = set->ranges[i];
        if (taken.least > next)
            add_range(cursor, set, next, taken.least - 1);
        next = (uint32_t)dn_max(next, taken.most + 1);
    }
    if (next <= DN_LAST_CHARACTER)
        add_range(cursor, set, next, DN_LAST_CHARACTER);
}

static bool read_shorthand(dn_cursor *cursor, character_set *set)
{
    static const struct {
        const char *name, *opposite;
        range ranges[10];
    } shorthands[] = {
        {"\\d", "\\D", {{'0', '9'}}},
        {"\\w", "\\W", {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
        {"\\s",
         "\\S",
         {{'\t', '\r'},
          {' ', ' '},
          {0xa0, 0xa0},
          {0x1680, 0x1680},
          {0x2000, 0x200a},
          {0x2028, 0x2029},
          {0x202f, 0x202f},
          {0x205f, 0x205f},
          {0x3000, 0x3000}}},
    };
    for (size_t i = 0; i < DN_COUNT(shorthands); i++) {
        bool opposite = dn_cursor_take(cursor, shorthands[i].opposite);
        if (!opposite && !dn_cursor_take(cursor, shorthands[i].name))
            continue;
        size_t first = set->count;
        for (const range *each = shorthands[i].ranges; each->most; each++)
            add_range(cursor, set, each->least, each->most);
        if (opposite)
            invert(cursor, set, first);
        return true;
    }
    return false;
}

static uint32_t read_hex(dn_cursor *cursor, size_t digits)
{
    char text[9] = "";
    for (size_t i = 0; i < digits; i++) {
        if (cursor->at == cursor->end || !isxdigit((unsigned char)*cursor->at))
            return dn_cursor_fail(cursor, "an escape lacks a hexadecimal digit");
        text[i] = *cursor->at++;
    }
    unsigned long value = strtoul(text, NULL, 16);
    return value <= DN_LAST_CHARACTER ? (uint32_t)value
                                      : dn_cursor_fail(cursor, "an escape is past Unicode");
}

static uint32_t read_code_unit(dn_cursor *cursor)
{
    uint32_t unit = read_hex(cursor, 4);
    if ((unit & 0xfc00) != 0xd800 || !dn_cursor_take(cursor, "\\u"))
        return unit;
    return 0x10000 + ((unit & 0x3ff) << 10 | (read_hex(cursor, 4) & 0x3ff));
}

uint32_t dn_read_code_point(dn_cursor *cursor)
{
    static const char letters[] = "nrtfv0", meanings[] = "\n\r\t\f\v";
    bool escaped = dn_cursor_take(cursor, "\\");
    int32_t character;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)cursor->at, cursor->end - cursor->at, &character);
    if (length <= 0)
        return dn_cursor_fail(cursor, length ? "the text is not UTF-8" : "the text ends early");
    cursor->at += length;
    if (!escaped || character >= 0x80 || !isalnum(character))
        return (uint32_t)character;
    if (strchr(letters, character))
        return (uint32_t)meanings[strchr(letters, character) - letters];
    if (character == 'u')
        return read_code_unit(cursor);
    if (character == 'x' || character == 'U')
        return read_hex(cursor, character == 'x' ? 2 : 8);
    char problem[] = "the escape \\? is not supported";
    *strchr(problem, '?') = (char)character;
    return dn_cursor_fail(cursor, problem);
}

static void add_other_cases(dn_cursor *cursor, character_set *set, uint32_t least, uint32_t most)
{
    uint32_t last = (uint32_t)dn_min(most, LAST_LETTER_WITH_CASE);
    for (uint32_t letter = least; letter <= last && dn_graph_spend(cursor->graph, 1); letter++) {
        int32_t cases[] = {utf8proc_tolower((int32_t)letter), utf8proc_toupper((int32_t)letter)};
        for (size_t i = 0; i < DN_COUNT(cases); i++) {
            uint32_t other = (uint32_t)cases[i];
            /* Only letters that lead back: the Kelvin sign is no form of k. */
            bool pairs = (uint32_t)utf8proc_tolower(cases[i]) == letter ||
                         (uint32_t)utf8proc_toupper(cases[i]) == letter;
            if (pairs && (other < least || other > most))
                add_range(cursor, set, other, other);
        }
    }
}

static void read_member(dn_cursor *cursor, character_set *set, bool in_class)
{
    if (read_shorthand(cursor, set))
        return;
    uint32_t least = dn_read_code_point(cursor), most = least;
    if (in_class && cursor->end - cursor->at > 1 && cursor->at[1] != ']' &&
        dn_cursor_take(cursor, "-")) {
        if (read_shorthand(cursor, set))
            add_range(cursor, set, '-', '-');
        else
            most = dn_read_code_point(cursor);
    }
    if (least > most)
        dn_cursor_fail(cursor, "a range runs backwards");
    add_range(cursor, set, least, most);
    if (cursor->ignores_case)
        add_other_cases(cursor, set, least, most);
}

static dn_expr read_set(dn_cursor *cursor, bool in_class)
{
    character_set set;
    set.count = 0;
    bool inverted = in_class && dn_cursor_take(cursor, "^");
    while (in_class ? !dn_cursor_take(cursor, "]") : set.count == 0) {
        read_member(cursor, &set, in_class);
        if (!dn_graph_ok(cursor->graph))
            return DN_NOTHING;
    }
    if (inverted)
        invert(cursor, &set, 0);
    dn_expr any = DN_NOTHING;
    for (const range *each = set.ranges; each < set.ranges + set.count; each++)
        any = dn_either(cursor->graph, any,
                        dn_spell_range(cursor->graph, each->least, each->most, cursor->spelling));
    return any;
}

dn_expr dn_read_character(dn_cursor *cursor)
{
    return read_set(cursor, false);
}

dn_expr dn_read_class(dn_cursor *cursor)
{
    return read_set(cursor, true);
}

bool dn_read_rounds(dn_cursor *cursor, uint32_t *count)
{
    while (dn_cursor_take(cursor, " "))
        continue;
    const char *start = cursor->at;
    size_t value = 0;
    for (; cursor->at < cursor->end && isdigit((unsigned char)*cursor->at); cursor->at++)
        value = dn_min(value * 10 + (size_t)(*cursor->at - '0'), MOST_ROUNDS + 1);
    *count = cursor->at > start ? (uint32_t)value : *count;
    return cursor->at > start;
}

/* Braces around anything else are ordinary characters. */
static bool read_braces(dn_cursor *cursor, uint32_t *least, uint32_t *most)
{
    const char *start = cursor->at;
    if (dn_cursor_take(cursor, "{")) {
        bool counted = dn_read_rounds(cursor, least);
        if (dn_cursor_take(cursor, ","))
            counted |= dn_read_rounds(cursor, most);
        else
            *most = *least;
        if (counted && dn_cursor_take(cursor, "}"))
            return true;
    }
    cursor->at = start;
    return false;
}

dn_expr dn_checked_repeat(dn_cursor *cursor, dn_expr body, uint32_t least, uint32_t most)
{
    if (least > most || least > MOST_ROUNDS || most == MOST_ROUNDS + 1)
        dn_cursor_fail(cursor, "a repetition's counts must ascend, up to the limit of 1000000,");
    return dn_repeat(cursor->graph, body, least, most);
}

bool dn_read_repetition(dn_cursor *cursor, dn_expr *body)
{
    uint32_t least = 0, most = DN_UNBOUNDED;
    if (dn_cursor_take(cursor, "+"))
        least = 1;
    else if (dn_cursor_take(cursor, "?"))
        most = 1;
    else if (!dn_cursor_take(cursor, "*") && !read_braces(cursor, &least, &most))
        return false;
    *body = dn_checked_repeat(cursor, *body, least, most);
    return true;
}
