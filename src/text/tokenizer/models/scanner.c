#include "text/tokenizer/models/scanner.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool dn_scan_number(dn_scanner *scanner, int32_t most, int32_t *value)
{
    dn_scan_blanks(scanner);
    const char *start = scanner->at;
    int64_t number = 0;
    while (scanner->at < scanner->end && isdigit((unsigned char)*scanner->at) && number <= most)
        number = number * 10 + (*scanner->at++ - '0');
    *value = number <= most ? (int32_t)number : 0;
    return scanner->at > start && number <= most;
}

typedef struct {
    uint64_t digits;
    int64_t exponent;
} decimal;

static bool take(dn_scanner *scanner, char symbol)
{
    bool found = scanner->at < scanner->end && *scanner->at == symbol;
    scanner->at += found;
    return found;
}

/* Digits that do not fit are dropped. */
static bool take_digits(dn_scanner *scanner, bool are_decimals, decimal *number)
{
    const char *start = scanner->at;
    for (bool fits = true; scanner->at < scanner->end && isdigit((unsigned char)*scanner->at);) {
        unsigned digit = (unsigned)(*scanner->at++ - '0');
        fits = fits && number->digits <= (UINT64_MAX - digit) / 10;
        number->digits = fits ? number->digits * 10 + digit : number->digits;
        number->exponent += !fits - are_decimals;
    }
    return scanner->at > start;
}

static double value_of(decimal number, bool exact)
{
    enum { LAST_EXACT_POWER = 22, MANTISSA_BITS = 53 };
    double power = fabs((double)number.exponent), digits = (double)number.digits;
    if (exact && (number.digits >> MANTISSA_BITS || power > LAST_EXACT_POWER)) {
        char text[48]; /* without a point, so the locale does not matter */
        snprintf(text, sizeof text, "%" PRIu64 "e%" PRId64, number.digits, number.exponent);
        return strtod(text, NULL);
    }
    return number.exponent < 0 ? digits / pow(10, power) : digits * pow(10, power);
}

bool dn_scan_real(dn_scanner *scanner, bool exact, double *value)
{
    bool negative = dn_scan_symbol(scanner, '-');
    decimal number = {0};
    if (!take_digits(scanner, false, &number) ||
        (take(scanner, '.') && !take_digits(scanner, true, &number)))
        return false;
    if (take(scanner, 'e') || take(scanner, 'E')) {
        bool shrinks = !take(scanner, '+') && take(scanner, '-');
        int32_t power;
        if (!dn_scan_number(scanner, INT32_MAX, &power))
            return false;
        number.exponent += shrinks ? -power : power;
    }
    *value = (negative ? -1 : 1) * value_of(number, exact);
    return isfinite(*value);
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
