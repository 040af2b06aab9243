/* Cuts a template into tokens, dropping comments and the whitespace that Jinja trims. */
#ifndef DUNLIN_TEXT_JINJA_LEXER_H
#define DUNLIN_TEXT_JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT, /* what lies outside tags */
    LEXEME_NAME,
    LEXEME_SYMBOL, /* an operator, a bracket, or a tag's delimiter such as {% */
    LEXEME_LITERAL
} dn_lexeme_kind;

typedef struct dn_lexeme {
    dn_lexeme_kind kind;
    uint32_t line;
    dn_value value;
    struct dn_lexeme *next; /* the end is followed by itself */
} dn_lexeme;

/* The result keeps no pointer into `source`. */
const dn_lexeme *dn_jinja_lex(dn_jinja *jinja, const char *source, size_t length);

#endif
