/* Reads the two large members of tokenizer.json without building a tree. json-c would take several
 * times the time and memory, and cuts a key short at a NUL. */
#ifndef DUNLIN_TEXT_TOKENIZER_SCANNER_H
#define DUNLIN_TEXT_TOKENIZER_SCANNER_H

#include "text/tokenizer/unicode.h"

/* A position in JSON text. Each call skips whitespace first, and gives false at anything else than
 * what it reads. */
typedef struct {
    const char *at, *end;
} dn_scanner;

bool dn_scan_symbol(dn_scanner *scanner, char symbol);
/* Appends the string's bytes, which may not be valid UTF-8. */
bool dn_scan_string(dn_scanner *scanner, dn_buffer *out);
/* A whole number from 0 to `most`. */
bool dn_scan_number(dn_scanner *scanner, int32_t most, int32_t *value);

/* The text of a member of `object`, found by counting brackets and not checked further. It is empty
 * unless the member is an object or a list. */
dn_span dn_scan_member(dn_span object, const char *key);

#endif
