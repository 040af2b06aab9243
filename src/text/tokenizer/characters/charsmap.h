/* SentencePiece's precompiled rules for normalizing: a double-array trie from what is replaced to
 * a place in the replacements. */
#ifndef DUNLIN_TEXT_TOKENIZER_CHARSMAP_H
#define DUNLIN_TEXT_TOKENIZER_CHARSMAP_H

#include "text/tokenizer/fields.h"

typedef struct {
    uint32_t *memory; /* to free(); the rest points into it */
    const uint32_t *units;
    size_t unit_count;
    dn_text_span replacements; /* each ends with a NUL */
} dn_charsmap;

/* Reads the "precompiled_charsmap" member, and checks every link in it. */
void dn_charsmap_read(dn_fields *fields, dn_charsmap *map);
/* Stops early once `out` is longer than `limit`. */
void dn_charsmap_apply(const dn_charsmap *map, dn_text_span text, size_t limit, dn_buffer *out);

#endif
