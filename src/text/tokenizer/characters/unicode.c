#include "text/tokenizer/characters/unicode.h"

#include "base/spare_time.h"

#include "text/tokenizer/characters/unicode_tables.h"

#include <stdlib.h>
#include <utf8proc.h>

static int compare_with_range(const void *key, const void *row)
{
    int32_t code = *(const int32_t *)key;
    const dn_code_range *range = row;
    return code < range->first ? -1 : code > range->last;
}

/* Searches any table whose rows start with a dn_code_range. */
static const void *find_row(int32_t code, const void *table, size_t count, size_t row_size)
{
    if (code < ((const dn_code_range *)table)->first)
        return NULL;
    return bsearch(&code, table, count, row_size, compare_with_range);
}

static const dn_recent_range *find_recent(int32_t code)
{
    return find_row(code, dn_recent_characters, dn_recent_characters_count,
                    sizeof(dn_recent_range));
}

bool dn_is_whitespace(int32_t code)
{
    return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85 || code == 0xa0 ||
           code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 ||
           code == 0x2029 || code == 0x202f || code == 0x205f || code == 0x3000;
}

bool dn_is_word_character(int32_t code)
{
    /* The joiners, and letters in circles and squares. */
    static const dn_code_range others[] = {{0x200c, 0x200d},
                                           {0x24b6, 0x24e9},
                                           {0x1f130, 0x1f149},
                                           {0x1f150, 0x1f169},
                                           {0x1f170, 0x1f189}};
    const dn_recent_range *recent = find_recent(code);
    const char *category = recent ? recent->category : utf8proc_category_string(code);
    return category[0] == 'L' || category[0] == 'M' || strstr("Nd Nl Pc", category) ||
           find_row(code, others, DN_COUNT(others), sizeof *others);
}

bool dn_is_numeral(int32_t code)
{
    if (code < 0x80)
        return code >= '0' && code <= '9';
    return find_row(code, dn_numerals, dn_numerals_count, sizeof(dn_code_range));
}

static bool is_ascii_capital(int32_t code)
{
    return code >= 'A' && code <= 'Z';
}

bool dn_is_punctuation(int32_t code)
{
    if (code < 0x80)
        return code > ' ' && code < 0x7f && !dn_is_numeral(code) && !is_ascii_capital(code & ~0x20);
    return find_row(code, dn_punctuation, dn_punctuation_count, sizeof(dn_code_range));
}

bool dn_is_control(int32_t code)
{
    if (code >= ' ' && code < 0x7f)
        return false;
    return find_row(code, dn_controls, dn_controls_count, sizeof(dn_code_range));
}

bool dn_is_ideograph(int32_t code)
{
    return find_row(code, dn_ideographs, dn_ideographs_count, sizeof(dn_code_range));
}

bool dn_is_nonspacing_mark(int32_t code)
{
    return find_row(code, dn_nonspacing_marks, dn_nonspacing_marks_count, sizeof(dn_code_range));
}

bool dn_is_mark(int32_t code)
{
    return find_row(code, dn_marks, dn_marks_count, sizeof(dn_code_range));
}

bool dn_has_recent_character(dn_text_span text)
{
    for (size_t at = 0; at < text.length;)
        if (find_recent(dn_next_character(text, &at)))
            return true;
    return false;
}

size_t dn_skip_whitespace(dn_text_span text, size_t at)
{
    for (size_t next = at; at < text.length && dn_is_whitespace(dn_next_character(text, &next));)
        at = next;
    return at;
}

size_t dn_skip_whitespace_back(dn_text_span text, size_t at)
{
    for (size_t before = at; at > 0 && dn_is_whitespace(dn_previous_character(text, &before));)
        at = before;
    return at;
}

/* utf8proc may not know a recent mark, so an old one stands in. */
static int32_t next_for_graphemes(dn_text_span text, size_t *at)
{
    enum { GRAVE_ACCENT = 0x300 };
    int32_t code = dn_next_character(text, at);
    const dn_recent_range *recent = find_recent(code);
    /* The library's graphemes follow Unicode 17, which added these. */
    bool is_newest = (code >= 0x1acf && code <= 0x1add) || (code >= 0x1ae0 && code <= 0x1aeb);
    return is_newest || (recent && recent->category[0] == 'M') ? GRAVE_ACCENT : code;
}

size_t dn_end_of_grapheme(dn_text_span text, size_t at)
{
    int32_t last = next_for_graphemes(text, &at), state = 0;
    for (size_t next = at; at < text.length; at = next) {
        int32_t code = next_for_graphemes(text, &next);
        if ((last < 0x80 && code < 0x80 && last != '\r') ||
            utf8proc_grapheme_break_stateful(last, code, &state))
            break;
        last = code;
    }
    return at;
}

void dn_append_lowercase(dn_buffer *out, dn_text_span text)
{
    size_t copied = 0;
    for (size_t at = 0, round = 0; at < text.length; round++) {
        dn_give_way_at(round);
        size_t start = at;
        int32_t code = dn_next_character(text, &at);
        if (code < 0x80 && !is_ascii_capital(code))
            continue;
        dn_buffer_append(out, text.data + copied, start - copied);
        copied = at;
        const dn_case_range *recent =
            find_row(code, dn_recent_capitals, dn_recent_capitals_count, sizeof *recent);
        dn_append_character(out, recent ? code + recent->to_lower : utf8proc_tolower(code));
        if (code == 0x130) /* the dotted I keeps its dot */
            dn_append_character(out, 0x307);
    }
    dn_buffer_append(out, text.data + copied, text.length - copied);
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A counting sort: utf8proc's own ordering is quadratic in a run of marks. */
static bool sort_marks(int32_t *marks, size_t count)
{
    enum { CLASSES = 256 };
    int32_t *sorted = calloc(count, sizeof *sorted);
    if (!sorted)
        return false;
    size_t starts[CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t c = 1; c < CLASSES; c++)
        starts[c] += starts[c - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
    free(sorted);
    return true;
}

static bool order_marks(int32_t *codes, size_t count)
{
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool ordered = true;
        for (end = start; end < count && combining_class(codes[end]) != 0; end++)
            if (end > start && combining_class(codes[end - 1]) > combining_class(codes[end]))
                ordered = false;
        if (!ordered && !sort_marks(codes + start, end - start))
            return false;
    }
    return true;
}

/* Decomposed characters that may still be reordered or composed. */
typedef struct {
    int32_t *codes;
    size_t count, capacity;
    bool compatible, composed;
} cluster;

static bool decompose_into(cluster *open, int32_t code)
{
    enum { LONGEST_DECOMPOSITION = 18 };
    if (!dn_reserve(&open->codes, &open->capacity, open->count + LONGEST_DECOMPOSITION,
                    sizeof *open->codes))
        return false;
    int boundary = 0;
    utf8proc_ssize_t added = utf8proc_decompose_char(
        code, open->codes + open->count, LONGEST_DECOMPOSITION,
        UTF8PROC_DECOMPOSE | (open->compatible ? UTF8PROC_COMPAT : 0), &boundary);
    if (added < 0 || added > LONGEST_DECOMPOSITION)
        return false;
    open->count += (size_t)added;
    return true;
}

static void close_cluster(cluster *open, dn_buffer *out)
{
    if (!order_marks(open->codes, open->count))
        out->failed = true;
    utf8proc_ssize_t count = (utf8proc_ssize_t)open->count;
    if (open->composed && count > 1)
        count = utf8proc_normalize_utf32(open->codes, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        dn_append_character(out, open->codes[i]);
    open->count = 0;
}

static bool is_left_alone(int32_t code)
{
    /* Some versions of utf8proc swallow this vowel into the syllable before it. */
    enum { HANGUL_O_YAE = 0x11a7 };
    return code == HANGUL_O_YAE || find_recent(code) ||
           find_row(code, dn_unnormalized, dn_unnormalized_count, sizeof(dn_code_range));
}

/* The end of the ASCII from `at` on, less a last character that marks may follow. */
static size_t skip_plain_ascii(dn_text_span text, size_t at)
{
    size_t end = at;
    while (end < text.length && (unsigned char)text.data[end] < 0x80)
        end++;
    return end > at && end < text.length ? end - 1 : end;
}

void dn_append_normal_form(dn_buffer *out, dn_text_span text, bool compatible, bool composed)
{
    cluster open = {.compatible = compatible, .composed = composed};
    for (size_t at = 0; at < text.length && !out->failed;) {
        size_t start = at;
        at = skip_plain_ascii(text, at);
        if (at == start) {
            int32_t code = dn_next_character(text, &at);
            if (!is_left_alone(code)) {
                out->failed = !decompose_into(&open, code);
                continue;
            }
        }
        close_cluster(&open, out);
        dn_buffer_append(out, text.data + start, at - start);
    }
    close_cluster(&open, out);
    free(open.codes);
}

/* Printable Latin-1 spells itself. The other bytes, in order, are spelt from U+0100 up. */
enum { SPELT_CONTROLS = 0x100, SPELT_DELETE = 0x121, SPELT_SOFT_HYPHEN = 0x143 };

static int32_t spelling_of(unsigned char byte)
{
    if (byte <= ' ')
        return SPELT_CONTROLS + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return SPELT_DELETE + byte - 0x7f;
    return byte == 0xad ? SPELT_SOFT_HYPHEN : byte;
}

void dn_append_byte_spelling(dn_buffer *out, dn_text_span bytes)
{
    char chunk[256];
    for (size_t at = 0; at < bytes.length;) {
        size_t used = 0;
        while (at < bytes.length && used + 2 <= sizeof chunk) {
            int32_t code = spelling_of((unsigned char)bytes.data[at++]);
            if (code >= 0x80)
                chunk[used++] = (char)(0xc0 | code >> 6);
            chunk[used++] = (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
        }
        dn_buffer_append(out, chunk, used);
        dn_give_way();
    }
}

int dn_spelled_byte(int32_t code)
{
    if (code < SPELT_CONTROLS)
        return spelling_of((unsigned char)code) == code ? code : -1;
    if (code < SPELT_DELETE)
        return code - SPELT_CONTROLS;
    if (code < SPELT_SOFT_HYPHEN)
        return code - SPELT_DELETE + 0x7f;
    return code == SPELT_SOFT_HYPHEN ? 0xad : -1;
}
