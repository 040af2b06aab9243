#include "text/tokenizer/scanner.h"

#include <ctype.h>
#include <stdlib.h>

static void skip_blanks(dn_scanner *scanner)
{
    const char *at = scanner->at;
    while (at < scanner->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    scanner->at = at;
}

bool dn_scan_symbol(dn_scanner *scanner, char symbol)
{
    skip_blanks(scanner);
    bool found = scanner->at < scanner->end && *scanner->at == symbol;
    scanner->at += found;
    return found;
}

/* Reads \uXXXX, or gives -1. */
static int32_t scan_code_unit(dn_scanner *scanner)
{
    if (scanner->end - scanner->at < 6 || scanner->at[0] != '\\' || scanner->at[1] != 'u')
        return -1;
    char digits[5] = {0};
    for (size_t i = 0; i < 4; i++) {
        digits[i] = scanner->at[2 + i];
        if (!isxdigit((unsigned char)digits[i]))
            return -1;
    }
    scanner->at += 6;
    return (int32_t)strtol(digits, NULL, 16);
}

static bool scan_escape(dn_scanner *scanner, dn_buffer *out)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        scanner->end - scanner->at > 1 ? memchr(letters, scanner->at[1], sizeof letters - 1) : NULL;
    if (letter) {
        dn_buffer_append_byte(out, meanings[letter - letters]);
        scanner->at += 2;
        return true;
    }
    int32_t code = scan_code_unit(scanner);
    if (code < 0 || (code >= 0xdc00 && code < 0xe000))
        return false;
    if (code >= 0xd800 && code < 0xdc00) {
        int32_t low = scan_code_unit(scanner);
        if (low < 0xdc00 || low >= 0xe000)
            return false;
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    dn_append_character(out, code);
    return true;
}

bool dn_scan_string(dn_scanner *scanner, dn_buffer *out)
{
    if (!dn_scan_symbol(scanner, '"'))
        return false;
    do {
        const char *at = scanner->at;
        while (at < scanner->end && *at != '"' && *at != '\\')
            at++;
        dn_buffer_append(out, scanner->at, (size_t)(at - scanner->at));
        scanner->at = at;
        if (dn_scan_symbol(scanner, '"'))
            return true;
    } while (scan_escape(scanner, out));
    return false;
}

bool dn_scan_number(dn_scanner *scanner, int32_t most, int32_t *value)
{
    skip_blanks(scanner);
    const char *start = scanner->at;
    int64_t number = 0;
    while (scanner->at < scanner->end && isdigit((unsigned char)*scanner->at) && number <= most)
        number = number * 10 + (*scanner->at++ - '0');
    *value = number <= most ? (int32_t)number : 0;
    return scanner->at > start && number <= most;
}

/* The offset of the quote that closes the string opened at `at`, or else at least the length. */
static size_t closing_quote(dn_text_span text, size_t at)
{
    for (at++; at < text.length && text.data[at] != '"'; at++)
        at += text.data[at] == '\\';
    return at;
}

static bool is_key(dn_text_span key, const char *name)
{
    return dn_text_span_equals(key, (dn_text_span){name, strlen(name)});
}

void dn_scan_model(dn_text_span file, dn_text_span *vocab, dn_text_span *merges)
{
    *vocab = *merges = dn_subspan(file, 0, 0);
    dn_text_span keys[3] = {*vocab, *vocab, *vocab}; /* the last string seen at each depth */
    size_t depth = 0, start = 0;
    for (size_t at = 0; at < file.length; at++) {
        char symbol = file.data[at];
        if (symbol == '"') {
            size_t open = at;
            at = closing_quote(file, at);
            if (depth < DN_COUNT(keys) && at < file.length)
                keys[depth] = dn_subspan(file, open + 1, at);
        } else if (symbol == '{' || symbol == '[') {
            start = ++depth == 3 ? at : start;
        } else if ((symbol == '}' || symbol == ']') && depth > 0 && --depth == 2 &&
                   is_key(keys[1], "model")) {
            if (is_key(keys[2], "vocab"))
                *vocab = dn_subspan(file, start, at + 1);
            else if (is_key(keys[2], "merges"))
                *merges = dn_subspan(file, start, at + 1);
        }
    }
}
