/* Reads the two large members of tokenizer.json without building a tree, which alone would take as
 * long as our whole load, and cannot hold a NUL in a key. */
#ifndef DUNLIN_TEXT_TOKENIZER_SCANNER_H
#define DUNLIN_TEXT_TOKENIZER_SCANNER_H

#include "base/json/scanner.h"
#include "base/span.h"

/* A whole number from 0 to `most`. */
bool dn_scan_number(dn_scanner *scanner, int32_t most, int32_t *value);
/* A finite number. Unless `exact`, it is rounded as by the library's JSON reader, which divides
 * the digits by a power of ten and so may miss the last bit. */
bool dn_scan_real(dn_scanner *scanner, bool exact, double *value);

/* The texts of model.vocab and model.merges, found by counting brackets and not checked further.
 * Each is empty unless it is an object or a list. */
void dn_scan_model(dn_text_span file, dn_text_span *vocab, dn_text_span *merges);

#endif
