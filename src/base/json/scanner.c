#include "base/json/scanner.h"

#include "base/span.h"
#include "base/spare_time.h"

static int hex_digit(char digit)
{
    int letter = digit | ('a' ^ 'A');
    return digit >= '0' && digit <= '9'     ? digit - '0'
           : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10
                                            : -1;
}

/* Reads uXXXX, or gives -1. */
static int32_t scan_code_unit(dn_scanner *scanner)
{
    if (scanner->at == scanner->end || *scanner->at != 'u')
        return -1;
    scanner->at++;
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, scanner->at++) {
        int digit = scanner->at < scanner->end ? hex_digit(*scanner->at) : -1;
        if (digit < 0)
            return -1;
        unit = unit << 4 | digit;
    }
    return unit;
}

static int32_t complete_pair(dn_scanner *scanner, int32_t first)
{
    if (first < 0xdc00 && scanner->at < scanner->end && *scanner->at == '\\') {
        dn_scanner ahead = {.at = scanner->at + 1, .end = scanner->end};
        int32_t second = scan_code_unit(&ahead);
        if (second >= 0xdc00 && second < 0xe000) {
            scanner->at = ahead.at;
            return 0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00);
        }
    }
    scanner->saw_lone_surrogate = true;
    return 0xfffd;
}

/* Reads what follows a backslash. */
static bool scan_escape(dn_scanner *scanner, dn_buffer *out)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        scanner->at < scanner->end ? memchr(letters, *scanner->at, sizeof letters - 1) : NULL;
    if (letter) {
        dn_buffer_append_byte(out, meanings[letter - letters]);
        scanner->at++;
        return true;
    }
    int32_t unit = scan_code_unit(scanner);
    if (unit < 0)
        return false;
    dn_append_character(out, unit >= 0xd800 && unit < 0xe000 ? complete_pair(scanner, unit) : unit);
    return true;
}

bool dn_scan_rest_of_string(dn_scanner *scanner, char quote, dn_buffer *out)
{
    unsigned char least = scanner->strict ? ' ' : 1;
    do {
        const char *at = scanner->at, *end = scanner->end;
        for (; at < end && *at != quote && *at != '\\' && (unsigned char)*at >= least; at++)
            dn_give_way_at((size_t)(end - at));
        dn_buffer_append(out, scanner->at, (size_t)(at - scanner->at));
        scanner->at = at;
        if (at == end || (unsigned char)*at < least)
            return false;
        if (*scanner->at++ == quote)
            return true;
    } while (scan_escape(scanner, out));
    return false;
}
