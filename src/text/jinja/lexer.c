#include "text/jinja/lexer.h"

#include "base/utf8.h"
#include "text/jinja/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

typedef struct {
    dn_jinja *jinja;
    dn_value source; /* followed by a NUL, so that looking ahead is safe */
    size_t at;
    size_t counted; /* how far jinja->line has been counted */
    dn_lexeme **tail;
} lexer;

static char peek(const lexer *lex)
{
    return lex->source.text[lex->at];
}

static bool accept(lexer *lex, const char *text)
{
    size_t length = strlen(text);
    bool found = strncmp(lex->source.text + lex->at, text, length) == 0;
    lex->at += found ? length : 0;
    return found;
}

static void count_lines(lexer *lex)
{
    for (; lex->counted < lex->at; lex->counted++)
        lex->jinja->line += lex->source.text[lex->counted] == '\n';
}

static void emit(lexer *lex, dn_lexeme_kind kind, dn_value value)
{
    dn_lexeme *lexeme = dn_jinja_allocate(lex->jinja, 1, sizeof *lexeme);
    *lexeme = (dn_lexeme){.kind = kind, .line = lex->jinja->line, .value = value, .next = lexeme};
    *lex->tail = lexeme;
    lex->tail = &lexeme->next;
}

static void skip_spaces(lexer *lex)
{
    dn_value rest = dn_string_part(lex->source, lex->at, lex->source.length);
    lex->at += rest.length - dn_string_trim(rest, SIDE_LEFT).length;
}

/* Accepts "}}", "%}" or "#}", with any sign before it and the whitespace that it swallows. */
static bool accept_tag_end(lexer *lex, const char *delimiter, bool trims_newline)
{
    size_t start = lex->at;
    bool strips = accept(lex, "-"), keeps = !strips && trims_newline && accept(lex, "+");
    if (!accept(lex, delimiter)) {
        lex->at = start;
        return false;
    }
    if (strips)
        skip_spaces(lex);
    else if (trims_newline && !keeps)
        accept(lex, "\n");
    return true;
}

/* Emits the text from `start` to the tag at `end`, less what that tag strips. */
static void emit_text(lexer *lex, size_t start, size_t end)
{
    const char *source = lex->source.text, *tag = source + end;
    dn_value text = dn_string_part(lex->source, start, end);
    bool has_tag = end < lex->source.length;
    if (has_tag && tag[2] == '-') {
        text = dn_string_trim(text, SIDE_RIGHT);
    } else if (has_tag && tag[2] != '+' && tag[1] != '{') {
        size_t line = end;
        while (line > start && source[line - 1] != '\n')
            line--;
        dn_value indent = dn_string_part(lex->source, line, end);
        if ((line == 0 || source[line - 1] == '\n') &&
            dn_string_is_all(lex->jinja, indent, CLASS_SPACE))
            text.length -= indent.length;
    }
    if (text.length)
        emit(lex, LEXEME_TEXT, text);
}

static int digit_value(char byte)
{
    int letter = tolower((unsigned char)byte);
    return isdigit(letter) ? letter - '0' : isxdigit(letter) ? letter - 'a' + 10 : 16;
}

static int32_t read_code_point(lexer *lex, int base, int least, int most)
{
    int64_t code = 0;
    int count = 0;
    for (; count < most && digit_value(peek(lex)) < base; count++, lex->at++)
        code = code * base + digit_value(peek(lex));
    if (count < least || code > 0x10ffff)
        dn_jinja_fail(lex->jinja, "a string has a malformed escape");
    if (code >= 0xd800 && code <= 0xdfff)
        dn_jinja_refuse(lex->jinja, "a surrogate in a string");
    return (int32_t)code;
}

static void read_escape(lexer *lex)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *simple = memchr(letters, peek(lex), sizeof letters - 1);
    int hex_digits = accept(lex, "x") ? 2 : accept(lex, "u") ? 4 : accept(lex, "U") ? 8 : 0;
    if (simple) {
        dn_jinja_write(lex->jinja, &meanings[simple - letters], 1);
        lex->at++;
    } else if (hex_digits) {
        dn_character_write(lex->jinja, read_code_point(lex, 16, hex_digits, hex_digits));
    } else if (digit_value(peek(lex)) < 8) {
        dn_character_write(lex->jinja, read_code_point(lex, 8, 1, 3));
    } else if (peek(lex) == 'N') {
        dn_jinja_refuse(lex->jinja, "the escape \\N");
    } else if (!accept(lex, "\n")) {
        dn_jinja_write_text(lex->jinja, "\\");
    }
}

static dn_value read_string(lexer *lex)
{
    size_t mark = lex->jinja->output.length;
    const char quote[] = {lex->source.text[lex->at++], '\0'};
    while (!accept(lex, quote)) {
        if (lex->at == lex->source.length)
            dn_jinja_fail(lex->jinja, "a string is not closed");
        if (accept(lex, "\\"))
            read_escape(lex);
        else
            dn_jinja_write(lex->jinja, lex->source.text + lex->at++, 1);
    }
    return dn_string_take(lex->jinja, mark);
}

/* If `prefix` and a digit come next, copies them and the following digits without underscores. */
static bool copy_digits(lexer *lex, const char *prefix, int base)
{
    const char *text = lex->source.text;
    size_t length = strlen(prefix);
    if (strncasecmp(text + lex->at, prefix, length) != 0 ||
        digit_value(text[lex->at + length]) >= base)
        return false;
    dn_jinja_write_text(lex->jinja, prefix);
    for (lex->at += length; digit_value(peek(lex)) < base;) {
        dn_jinja_write(lex->jinja, text + lex->at++, 1);
        lex->at += peek(lex) == '_' && digit_value(text[lex->at + 1]) < base;
    }
    return true;
}

static dn_value read_number(lexer *lex)
{
    dn_buffer *output = &lex->jinja->output;
    size_t mark = output->length;
    bool is_index = lex->source.text[lex->at - 1] == '.'; /* as in pairs.0.1 */
    int base = copy_digits(lex, "0x", 16)  ? 16
               : copy_digits(lex, "0o", 8) ? 8
               : copy_digits(lex, "0b", 2) ? 2
                                           : 10;
    bool is_float = false;
    if (base == 10 && copy_digits(lex, "", 10) && !is_index) {
        is_float = copy_digits(lex, ".", 10);
        is_float |=
            copy_digits(lex, "e", 10) || copy_digits(lex, "e+", 10) || copy_digits(lex, "e-", 10);
    }
    const char *digits = output->data + mark + (base == 10 ? 0 : 2);
    if (base == 10 && !is_float && digits[0] == '0' && digits[strspn(digits, "0")])
        dn_jinja_fail(lex->jinja, "an integer cannot start with 0");
    errno = 0;
    dn_value number =
        is_float ? dn_float(strtod(digits, NULL)) : dn_integer(strtoll(digits, NULL, base));
    if (!is_float && errno == ERANGE)
        dn_value_refuse_overflow(lex->jinja);
    dn_buffer_truncate(output, mark);
    return number;
}

static dn_value read_name(lexer *lex)
{
    size_t start = lex->at;
    for (size_t after = start; after < lex->source.length; lex->at = after) {
        int32_t character = dn_string_next(lex->source, &after);
        if (character != '_' && !dn_character_is(character, CLASS_ALNUM))
            break;
    }
    return dn_string_part(lex->source, start, lex->at);
}

static dn_value read_symbol(lexer *lex)
{
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ":", "|",
                                          ",",  "(",  ")",  "[",  "]",  "{",  "}"};
    for (size_t i = 0; i < DN_COUNT(symbols); i++)
        if (accept(lex, symbols[i]))
            return dn_string_from(symbols[i]);
    size_t start = lex->at;
    dn_string_next(lex->source, &lex->at);
    dn_jinja_fail(lex->jinja, "unexpected character '%.*s'", (int)(lex->at - start),
                  lex->source.text + start);
}

static void read_token(lexer *lex)
{
    char first = peek(lex);
    if (first == '"' || first == '\'') {
        emit(lex, LEXEME_LITERAL, read_string(lex));
    } else if (digit_value(first) < 10) {
        emit(lex, LEXEME_LITERAL, read_number(lex));
    } else {
        dn_value name = read_name(lex);
        emit(lex, name.length ? LEXEME_NAME : LEXEME_SYMBOL, name.length ? name : read_symbol(lex));
    }
}

static void read_tag(lexer *lex, bool is_statement)
{
    const char *end = is_statement ? "%}" : "}}";
    emit(lex, LEXEME_SYMBOL, dn_string_from(is_statement ? "{%" : "{{"));
    /* Within a dict, "}}" closes dicts and not the tag. */
    for (int open_braces = 0;;) {
        skip_spaces(lex);
        count_lines(lex);
        if (open_braces <= 0 && accept_tag_end(lex, end, is_statement))
            break;
        if (lex->at == lex->source.length)
            dn_jinja_fail(lex->jinja, "the template ends before '%s'", end);
        open_braces += (peek(lex) == '{') - (peek(lex) == '}');
        read_token(lex);
    }
    emit(lex, LEXEME_SYMBOL, dn_string_from(end));
}

static void skip_comment(lexer *lex)
{
    for (; !accept_tag_end(lex, "#}", true); lex->at++)
        if (lex->at == lex->source.length)
            dn_jinja_fail(lex->jinja, "a comment is not closed");
}

static void skip_sign(lexer *lex)
{
    lex->at += peek(lex) == '-' || peek(lex) == '+';
}

/* Accepts the rest of a statement that is just one word. */
static bool accept_lone_word(lexer *lex, const char *word, bool trims_newline)
{
    size_t start = lex->at;
    skip_spaces(lex);
    if (accept(lex, word)) {
        skip_spaces(lex);
        if (accept_tag_end(lex, "%}", trims_newline))
            return true;
    }
    lex->at = start;
    return false;
}

static void read_raw(lexer *lex)
{
    for (size_t start = lex->at;;) {
        size_t tag = dn_string_find(lex->jinja, lex->source, dn_string_from("{%"), lex->at);
        if (tag == DN_NOT_FOUND)
            dn_jinja_fail(lex->jinja, "the template ends before 'endraw'");
        lex->at = tag + 2;
        skip_sign(lex);
        if (accept_lone_word(lex, "endraw", true)) {
            emit_text(lex, start, tag);
            return;
        }
    }
}

static bool at_tag(const lexer *lex)
{
    const char *text = lex->source.text + lex->at;
    return text[0] == '{' && (text[1] == '{' || text[1] == '%' || text[1] == '#');
}

/* Jinja reads every kind of line end as \n, and drops the last one. */
static dn_value copy_source(dn_jinja *jinja, const char *source, size_t length)
{
    size_t valid = dn_utf8_valid_length(source, length), kept = 0;
    if (valid != length)
        dn_jinja_fail(jinja, "the chat template is not valid UTF-8 at byte %zu", valid);
    char *copy = dn_jinja_allocate(jinja, length + 1, 1);
    for (size_t i = 0; i < length; i++)
        if (source[i] != '\n' || i == 0 || source[i - 1] != '\r')
            copy[kept++] = source[i] == '\r' ? '\n' : source[i];
    kept -= kept && copy[kept - 1] == '\n';
    copy[kept] = '\0';
    return dn_string(copy, kept);
}

const dn_lexeme *dn_jinja_lex(dn_jinja *jinja, const char *source, size_t length)
{
    dn_lexeme *first = NULL;
    lexer lex = {.jinja = jinja, .source = copy_source(jinja, source, length), .tail = &first};
    jinja->line = 1;
    for (;;) {
        size_t start = lex.at;
        while (lex.at < lex.source.length && !at_tag(&lex))
            lex.at++;
        emit_text(&lex, start, lex.at);
        count_lines(&lex);
        if (lex.at == lex.source.length)
            break;
        char kind = lex.source.text[lex.at + 1];
        lex.at += 2;
        skip_sign(&lex);
        if (kind == '#')
            skip_comment(&lex);
        else if (kind == '%' && accept_lone_word(&lex, "raw", false))
            read_raw(&lex);
        else
            read_tag(&lex, kind == '%');
    }
    emit(&lex, LEXEME_END, dn_none());
    return first;
}
