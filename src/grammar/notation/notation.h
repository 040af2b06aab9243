/* What regular expressions, EBNF and Lark write alike: characters, classes and repetitions. */
#ifndef DUNLIN_GRAMMAR_NOTATION_NOTATION_H
#define DUNLIN_GRAMMAR_NOTATION_NOTATION_H

#include "grammar/spelling.h"

enum { DN_MAX_NESTING = 128 };

typedef struct {
    dn_graph *graph;
    const char *start, *at, *end;
    dn_spelling spelling;
    size_t depth;
    bool ignores_case, dot_takes_line_ends;
} dn_cursor;

/* Adds where in the text it is, and skips to its end. */
dn_expr dn_cursor_fail(dn_cursor *cursor, const char *problem);
bool dn_cursor_take(dn_cursor *cursor, const char *text);
bool dn_cursor_sees(dn_cursor cursor, const char *text);

/* A cursor over a grammar's text, past any byte order mark. */
dn_cursor dn_grammar_cursor(dn_graph *graph, const char *text, size_t length);

/* One character, or an escape that stands for one. */
uint32_t dn_read_code_point(dn_cursor *cursor);
/* The same, or an escape that stands for a class. */
dn_expr dn_read_character(dn_cursor *cursor);
/* After its opening bracket. */
dn_expr dn_read_class(dn_cursor *cursor);
/* Leaves *count as it is if no digits follow. */
bool dn_read_rounds(dn_cursor *cursor, uint32_t *count);
dn_expr dn_checked_repeat(dn_cursor *cursor, dn_expr body, uint32_t least, uint32_t most);
/* Applies *, +, ? or a count in braces to *body, if one follows. */
bool dn_read_repetition(dn_cursor *cursor, dn_expr *body);

/* A pattern of ECMA-262, over characters. With `anywhere`, a string need only contain a match. */
dn_expr dn_regex(dn_graph *graph, const char *pattern, size_t length, bool anywhere);
/* The rest of the cursor's text as a pattern that other text follows, so without lookahead. Sets
 * *is_lazy if it has a lazy repetition. */
dn_expr dn_regex_within_text(dn_cursor cursor, bool *is_lazy);

/* Grammars, over bytes. */
bool dn_is_ebnf(dn_cursor cursor);
dn_expr dn_ebnf(dn_cursor cursor);
dn_expr dn_lark(dn_cursor cursor);

#endif
