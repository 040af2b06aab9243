/* From characters to the bytes that spell them. */
#ifndef DUNLIN_GRAMMAR_SPELLING_H
#define DUNLIN_GRAMMAR_SPELLING_H

#include "grammar/graph.h"

enum { DN_FIRST_SURROGATE = 0xd800, DN_LAST_SURROGATE = 0xdfff };

typedef enum {
    DN_AS_CHARACTERS, /* which leaves them as they are */
    DN_AS_UTF8,
    DN_AS_JSON /* inside a string, raw or escaped; printable ASCII has no \u form */
} dn_spelling;

dn_expr dn_spell_range(dn_graph *graph, uint32_t least, uint32_t most, dn_spelling spelling);
dn_expr dn_spell_text(dn_graph *graph, const char *utf8, size_t length, dn_spelling spelling);

/* Whether JSON leaves the character as it is, and a pattern's dot matches it. */
static inline bool dn_is_plain_character(uint32_t character)
{
    return character >= ' ' && character != '"' && character != '\\' && (character | 1) != 0x2029;
}

#endif
