/* What regular expressions and EBNF write alike: characters, classes and repetitions. */
#ifndef DUNLIN_GRAMMAR_NOTATION_H
#define DUNLIN_GRAMMAR_NOTATION_H

#include "grammar/spelling.h"

enum { DN_MAX_NESTING = 128 };

typedef struct {
    dn_graph *graph;
    const char *start, *at, *end;
    dn_spelling spelling;
    size_t depth;
} dn_cursor;

/* Adds where in the text it is, and skips to its end. */
dn_expr dn_cursor_fail(dn_cursor *cursor, const char *problem);
bool dn_cursor_take(dn_cursor *cursor, const char *text);

/* One character, or an escape. */
dn_expr dn_read_character(dn_cursor *cursor);
/* After its opening bracket. */
dn_expr dn_read_class(dn_cursor *cursor);
/* Applies *, +, ? or a count in braces to *body, if one follows. */
bool dn_read_repetition(dn_cursor *cursor, dn_expr *body);

/* A pattern of ECMA-262, over characters. With `anywhere`, a string need only contain a match. */
dn_expr dn_regex(dn_graph *graph, const char *pattern, size_t length, bool anywhere);
/* The rule `root`, over bytes. */
dn_expr dn_ebnf(dn_graph *graph, const char *text, size_t length);

#endif
