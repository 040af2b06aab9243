#include "text/tokenizer/models/scanner.h"

#include <ctype.h>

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
