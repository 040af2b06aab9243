/* Reads the two large members of tokenizer.json without building a tree. json-c's parse alone takes
 * as long as our whole load, and it cuts a key short at a NUL. */
#ifndef DUNLIN_TEXT_TOKENIZER_SCANNER_H
#define DUNLIN_TEXT_TOKENIZER_SCANNER_H

#include "base/span.h"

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

/* The texts of model.vocab and model.merges, found by counting brackets and not checked further.
 * Each is empty unless it is an object or a list. */
void dn_scan_model(dn_text_span file, dn_text_span *vocab, dn_text_span *merges);

#endif
