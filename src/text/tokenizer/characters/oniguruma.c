#include "text/tokenizer/characters/oniguruma.h"

#include "text/tokenizer/characters/unicode_tables.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* From 10.40 on, a bare script name also takes in the punctuation that the script uses. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define SCRIPT_PREFIX "sc:"
#else
#define SCRIPT_PREFIX ""
#endif

/* Spelt out because PCRE2's own \s takes in U+180E. */
#define WHITESPACE                                                                                 \
    "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}"       \
    "\\x{3000}"
#define NOT_WHITESPACE                                                                             \
    "\\x{0}-\\x{8}\\x{e}-\\x{1f}!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}"      \
    "\\x{200b}-\\x{2027}\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}"                 \
    "\\x{3001}-\\x{10ffff}"
#define ENCLOSED_LETTERS                                                                           \
    "\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}"
/* Oniguruma's \w takes these in, but only outside brackets. */
#define LATIN1_NUMBERS "\\x{b2}\\x{b3}\\x{b9}\\x{bc}-\\x{be}"

enum { MAX_NESTING = 32, MAX_PATTERN_BYTES = 16384, END = -1 };

typedef struct {
    dn_text_span source;
    size_t at, depth;
    bool recent, ignore_case;
    int32_t last_letter; /* of the literals so far, for spotting ligatures */
    dn_buffer *out;
    dunlin_error *error;
} translator;

static dunlin_status refuse(const translator *t, const char *what)
{
    return dn_fail(t->error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s is not supported (byte %zu of the pattern)", what, t->at);
}

static dunlin_status reject(const translator *t, const char *what)
{
    return dn_fail(t->error, DUNLIN_ERROR_INVALID, "the pattern has %s at byte %zu", what, t->at);
}

static int peek(const translator *t, size_t ahead)
{
    return t->at + ahead < t->source.length ? (unsigned char)t->source.data[t->at + ahead] : END;
}

static bool is_one_of(int character, const char *set)
{
    return character > 0 && character < 0x80 && strchr(set, character);
}

static bool take(translator *t, const char *text)
{
    dn_text_span wanted = {text, strlen(text)};
    bool found = dn_text_span_starts_with(dn_subspan(t->source, t->at, t->source.length), wanted);
    t->at += found ? wanted.length : 0;
    return found;
}

static void emit(const translator *t, const char *text)
{
    dn_buffer_append_text(t->out, text);
}

/* Reads up to `most` digits. Without any it gives -1. */
static int32_t take_number(translator *t, int base, size_t most)
{
    const char *allowed = base == 16 ? "0123456789abcdefABCDEF" : "0123456789";
    char digits[8] = {0};
    size_t count = 0;
    while (count < most && is_one_of(peek(t, 0), allowed))
        digits[count++] = t->source.data[t->at++];
    return count ? (int32_t)strtol(digits, NULL, base) : -1;
}

/* Reads a plain or escaped character. */
static dunlin_status take_literal(translator *t, int32_t *code)
{
    static const char letters[] = "tnrfvae", controls[] = "\t\n\r\f\v\a\x1b";
    bool escaped = take(t, "\\");
    int next = peek(t, 0);
    if (next == END)
        return reject(t, "an early end");
    bool alphanumeric = (next >= '0' && next <= '9') || ((next | 32) >= 'a' && (next | 32) <= 'z');
    if (!escaped || !alphanumeric) {
        *code = dn_next_character(t->source, &t->at);
    } else if (is_one_of(next, letters)) {
        *code = (unsigned char)controls[strchr(letters, next) - letters];
        t->at++;
    } else if (take(t, "x{")) {
        *code = take_number(t, 16, 7);
        *code = take(t, "}") ? *code : -1;
    } else if (take(t, "x")) {
        *code = take_number(t, 16, 2);
        if (*code >= 0x80)
            return refuse(t, "a raw byte above \\x7f");
    } else if (take(t, "u")) {
        *code = take_number(t, 16, 4);
    } else {
        return refuse(t, (char[]){'\\', (char)next, '\0'});
    }
    if (*code < 0)
        return reject(t, "a bad hexadecimal escape");
    if (t->ignore_case && *code >= 0x80)
        return refuse(t, "ignoring the case of a character outside ASCII");
    return DUNLIN_OK;
}

static void emit_property(const translator *t, const char *name, bool is_script)
{
    dn_buffer_printf(t->out, "\\p{%s%s}", is_script ? SCRIPT_PREFIX : "", name);
    for (size_t i = 0; t->recent && i < dn_recent_characters_count; i++) {
        const dn_recent_range *row = &dn_recent_characters[i];
        if (strncmp(is_script ? row->script : row->category, name, strlen(name)) == 0)
            dn_buffer_printf(t->out, "\\x{%x}-\\x{%x}", (unsigned)row->codes.first,
                             (unsigned)row->codes.last);
    }
}

/* Reads "Name}". */
static dunlin_status translate_property(translator *t)
{
    static const char categories[] = " L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf "
                                     "Po S Sm Sc Sk So Z Zs Zl Zp Cc Cf Co ";
    static const char scripts[] =
        " Han Hiragana Katakana Hangul Latin Greek Cyrillic Arabic "
        "Hebrew Thai Devanagari Armenian Bengali Bopomofo Ethiopic Georgian Gujarati Gurmukhi "
        "Kannada Khmer Lao Malayalam Mongolian Myanmar Oriya Sinhala Tamil Telugu Tibetan ";
    char word[40] = " ";
    size_t length = 1;
    while (length < sizeof word - 2 && peek(t, 0) > ' ' && peek(t, 0) < '}')
        word[length++] = t->source.data[t->at++];
    if (!take(t, "}"))
        return refuse(t, "this property");
    word[length] = ' ';
    bool is_script = strstr(scripts, word), known = is_script || strstr(categories, word);
    word[length] = '\0';
    if (!known)
        return dn_fail(t->error, DUNLIN_ERROR_UNSUPPORTED, "\\p{%s} is not supported", word + 1);
    emit_property(t, word + 1, is_script);
    return DUNLIN_OK;
}

static bool at_set(const translator *t)
{
    return peek(t, 0) == '\\' && is_one_of(peek(t, 1), "sSdDwWhHpP");
}

/* Whether the set is an opposite that cannot be listed among other members. */
static bool at_negated_set(const translator *t)
{
    int letter = peek(t, 1);
    bool has_caret = (letter | 32) == 'p' && peek(t, 3) == '^';
    return at_set(t) && letter != 'S' && is_one_of(letter, "DWHP") != has_caret;
}

static void emit_word_members(const translator *t, bool in_class)
{
    static const char *const categories[] = {"L", "M", "Nd", "Nl", "Pc"};
    for (size_t i = 0; i < DN_COUNT(categories); i++)
        emit_property(t, categories[i], false);
    emit(t, in_class ? ENCLOSED_LETTERS : ENCLOSED_LETTERS LATIN1_NUMBERS);
}

/* Translates an escape that stands for many characters, such as \s or \p{L}. In a class it gives
 * bare members, unless it is a negated set. */
static dunlin_status translate_set(translator *t, bool in_class)
{
    bool bare = in_class && !at_negated_set(t);
    int letter = peek(t, 1), kind = letter | 32;
    t->at += 2;
    if (kind == 'p' && !take(t, "{"))
        return refuse(t, "\\p without braces");
    bool negated = (letter != kind) != (kind == 'p' && take(t, "^"));
    if (t->ignore_case && ((kind != 's' && kind != 'd') || (in_class && negated)))
        return refuse(t, "ignoring the case of a property");
    emit(t, bare ? "" : negated ? "[^" : "[");
    if (kind == 's') {
        emit(t, in_class && negated ? NOT_WHITESPACE : WHITESPACE);
    } else if (kind == 'd') {
        emit_property(t, "Nd", false);
    } else if (kind == 'h') {
        emit(t, "0-9a-fA-F");
    } else if (kind == 'w') {
        emit_word_members(t, in_class);
    } else {
        DN_TRY(translate_property(t));
    }
    emit(t, bare ? "" : "]");
    return DUNLIN_OK;
}

static dunlin_status translate_range(translator *t)
{
    int32_t first = 0, last = 0;
    DN_TRY(take_literal(t, &first));
    dn_buffer_printf(t->out, "\\x{%x}", (unsigned)first);
    if (peek(t, 0) != '-' || peek(t, 1) == ']')
        return DUNLIN_OK;
    t->at++;
    if (peek(t, 0) == '[' || at_set(t) || take(t, "&&"))
        return refuse(t, "a range that ends in a class");
    DN_TRY(take_literal(t, &last));
    dn_buffer_printf(t->out, "-\\x{%x}", (unsigned)last);
    return DUNLIN_OK;
}

static bool at_intersection(const translator *t)
{
    return peek(t, 0) == '&' && peek(t, 1) == '&';
}

/* Lists a class's members up to its closing bracket, flattening nested ones. Clears *is_flat, and
 * stops, at what PCRE2's brackets cannot hold. */
static dunlin_status list_members(translator *t, bool *is_flat)
{
    size_t opened_at = t->at;
    for (size_t open = 1; open > 0 && *is_flat;) {
        if (take(t, "[:"))
            return refuse(t, "[: inside brackets");
        if (at_intersection(t) || take(t, "[^") || at_negated_set(t)) {
            *is_flat = false;
        } else if (take(t, "[")) {
            open++;
            opened_at = t->at;
        } else if (t->at > opened_at && take(t, "]")) {
            open--;
        } else {
            DN_TRY(at_set(t) ? translate_set(t, true) : translate_range(t));
        }
    }
    return DUNLIN_OK;
}

static dunlin_status translate_class(translator *t);

/* Translates the members up to && or the closing bracket, as alternatives of one character. */
static dunlin_status translate_union(translator *t, size_t opened_at)
{
    size_t start = t->at;
    bool in_brackets = false;
    while (!at_intersection(t) && (peek(t, 0) != ']' || t->at == opened_at)) {
        bool stands_alone = peek(t, 0) == '[' || at_negated_set(t);
        if (stands_alone || !in_brackets)
            dn_buffer_printf(t->out, "%s%s%s", in_brackets ? "]" : "", t->at > start ? "|" : "",
                             stands_alone ? "" : "[");
        in_brackets = !stands_alone;
        if (take(t, "[:"))
            return refuse(t, "[: inside brackets");
        DN_TRY(take(t, "[") ? translate_class(t)
               : at_set(t)  ? translate_set(t, true)
                            : translate_range(t));
    }
    emit(t, in_brackets ? "]" : "");
    return t->at > start ? DUNLIN_OK : refuse(t, "&& without members on both sides");
}

/* Each side of && looks ahead at the same character, and the last takes it. */
static dunlin_status translate_intersection(translator *t, bool negated)
{
    if (t->ignore_case)
        return refuse(t, "ignoring the case of && or of a negation inside brackets");
    if (++t->depth > MAX_NESTING)
        return reject(t, "brackets nested deeper than the limit of 32");
    emit(t, negated ? "(?:(?!" : "(?:");
    size_t opened_at = t->at, last_side;
    do {
        last_side = t->out->length;
        emit(t, "(?=");
        DN_TRY(translate_union(t, opened_at));
        emit(t, ")");
    } while (take(t, "&&"));
    if (!t->out->failed)
        t->out->data[last_side + strlen("(?")] = '>';
    emit(t, negated ? ")(?s:.))" : ")");
    t->at++;
    t->depth--;
    return DUNLIN_OK;
}

/* From behind the opening bracket. */
static dunlin_status translate_class(translator *t)
{
    bool negated = take(t, "^"), is_flat = true;
    size_t start = t->at, emitted = t->out->length;
    emit(t, negated ? "[^" : "[");
    DN_TRY(list_members(t, &is_flat));
    emit(t, "]");
    if (is_flat)
        return DUNLIN_OK;
    t->at = start;
    dn_buffer_truncate(t->out, emitted);
    return translate_intersection(t, negated);
}

static dunlin_status translate_literal(translator *t)
{
    int32_t code = 0;
    DN_TRY(take_literal(t, &code));
    /* Oniguruma would let these pairs match one character, such as the sharp s. */
    int32_t letter = code | 32;
    if (t->ignore_case && ((t->last_letter == 's' && is_one_of(letter, "st")) ||
                           (t->last_letter == 'f' && is_one_of(letter, "fil"))))
        return refuse(t, "ignoring the case of ss, st, ff, fi or fl");
    t->last_letter = letter;
    dn_buffer_printf(t->out, "\\x{%x}", (unsigned)code);
    return DUNLIN_OK;
}

static dunlin_status translate_alternatives(translator *t);

/* Translates up to a closing parenthesis or the end, and closes the group. */
static dunlin_status translate_inside(translator *t, const char *opening, bool ignore_case)
{
    if (++t->depth > MAX_NESTING)
        return reject(t, "groups nested deeper than the limit of 32");
    bool outer = t->ignore_case;
    t->ignore_case = ignore_case;
    emit(t, opening);
    DN_TRY(translate_alternatives(t));
    emit(t, ")");
    t->ignore_case = outer;
    t->depth--;
    return DUNLIN_OK;
}

/* Nothing can refer to a group, so its name has no effect. */
static bool take_named_opening(translator *t)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_";
    size_t start = t->at;
    if (take(t, "(?<") && is_one_of(peek(t, 0), letters)) {
        while (is_one_of(peek(t, 0), letters) || is_one_of(peek(t, 0), "0123456789"))
            t->at++;
        if (take(t, ">"))
            return true;
    }
    t->at = start;
    return false;
}

static dunlin_status translate_group(translator *t)
{
    static const char *const kept[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    /* This switch swallows the rest of its group, later alternatives included. */
    if (take(t, "(?i)"))
        return translate_inside(t, "(?i:", true);
    const char *opening = take_named_opening(t) ? "(?:" : NULL;
    bool ignore_case = t->ignore_case;
    for (size_t i = 0; i < DN_COUNT(kept) && !opening; i++)
        opening = take(t, kept[i]) ? kept[i] : NULL;
    if (!opening && take(t, "(?i:")) {
        opening = "(?i:";
        ignore_case = true;
    } else if (!opening && is_one_of(peek(t, 1), "?*")) {
        return refuse(t, "this kind of group");
    } else if (!opening) {
        opening = "(?:";
        t->at++;
    }
    DN_TRY(translate_inside(t, opening, ignore_case));
    return take(t, ")") ? DUNLIN_OK : reject(t, "an unclosed group");
}

/* PCRE2's own \b has another idea of a word. */
static dunlin_status translate_boundary(translator *t)
{
    if (t->ignore_case)
        return refuse(t, "ignoring the case of \\b");
    bool wanted = peek(t, 1) == 'b';
    t->at += 2;
    const char *const before[] = {"(?(?<=[", wanted ? "])(?![" : "])(?=[",
                                  wanted ? "])|(?=[" : "])|(?!["};
    for (size_t i = 0; i < DN_COUNT(before); i++) {
        emit(t, before[i]);
        emit_word_members(t, false);
    }
    emit(t, "]))");
    return DUNLIN_OK;
}

static dunlin_status translate_atom(translator *t)
{
    static const char *const kept[] = {".", "^", "$", "\\A", "\\z", "\\Z"};
    for (size_t i = 0; i < DN_COUNT(kept); i++) {
        if (take(t, kept[i])) {
            emit(t, kept[i]);
            return DUNLIN_OK;
        }
    }
    if (is_one_of(peek(t, 0), "?*+{"))
        return refuse(t, "an unescaped ?, *, + or { with nothing to repeat");
    if (peek(t, 0) == '(')
        return translate_group(t);
    if (at_set(t))
        return translate_set(t, false);
    if (peek(t, 0) == '\\' && is_one_of(peek(t, 1), "bB"))
        return translate_boundary(t);
    return take(t, "[") ? translate_class(t) : translate_literal(t);
}

static dunlin_status translate_quantifier(translator *t)
{
    if (!take(t, "{")) {
        dn_buffer_append_byte(t->out, t->source.data[t->at++]);
        if (is_one_of(peek(t, 0), "?+"))
            dn_buffer_append_byte(t->out, t->source.data[t->at++]);
        return DUNLIN_OK;
    }
    int32_t least = take_number(t, 10, 5);
    bool is_range = take(t, ",");
    int32_t most = is_range ? take_number(t, 10, 5) : least;
    if ((least < 0 && most < 0) || !take(t, "}"))
        return refuse(t, "an unescaped { that is not a count");
    dn_buffer_printf(t->out, "{%d,", least < 0 ? 0 : least);
    if (most >= 0)
        dn_buffer_printf(t->out, "%d", most);
    emit(t, is_range && take(t, "?") ? "}?" : "}");
    return DUNLIN_OK;
}

/* Puts what was emitted from `start` on in a group. */
static void wrap_from(const translator *t, size_t start)
{
    size_t length = t->out->length - start;
    emit(t, "(?:)");
    if (t->out->failed)
        return;
    memmove(t->out->data + start + 3, t->out->data + start, length);
    for (size_t i = 0; i < 3; i++)
        t->out->data[start + i] = "(?:"[i];
}

static dunlin_status translate_alternatives(translator *t)
{
    while (peek(t, 0) != END && peek(t, 0) != ')') {
        if (take(t, "|")) {
            emit(t, "|");
            t->last_letter = 0;
            continue;
        }
        size_t start = t->out->length;
        DN_TRY(translate_atom(t));
        /* In Oniguruma {n,m}+ and {n}? are two quantifiers, not a possessive or a lazy one. */
        for (size_t count = 0; is_one_of(peek(t, 0), "?*+{"); count++) {
            if (count > 1)
                return refuse(t, "a third quantifier in a row");
            if (count > 0)
                wrap_from(t, start);
            DN_TRY(translate_quantifier(t));
        }
    }
    return DUNLIN_OK;
}

dunlin_status dn_translate_oniguruma(dn_text_span source, bool recent, dn_buffer *out,
                                     dunlin_error *error)
{
    if (source.length > MAX_PATTERN_BYTES)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the pattern is longer than the limit of %d bytes", MAX_PATTERN_BYTES);
    translator t = {.source = source, .recent = recent, .out = out, .error = error};
    DN_TRY(translate_alternatives(&t));
    if (t.at < source.length)
        return reject(&t, "an unmatched )");
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}
