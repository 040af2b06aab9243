/* What the parsers of expressions and of statements share. */
#ifndef DUNLIN_TEXT_JINJA_PARSER_H
#define DUNLIN_TEXT_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    dn_jinja *jinja;
    const dn_lexeme *lexeme;
    int depth;
    int open_conditions;
    const dn_jinja_node *unknown; /* the first unconditional filter or test that does not exist */
    bool in_loop;                 /* whether break and continue have a loop to act on */
    uint32_t uses;                /* NODE_USES_ flags of the macro being read */
    dn_jinja_node **binding_tail;
} dn_syntax_parser;

/* parser.c. A `word` is a name or a symbol. */

bool dn_lexeme_is(const dn_lexeme *lexeme, const char *word);
void dn_syntax_advance(dn_syntax_parser *parser);
bool dn_syntax_accept(dn_syntax_parser *parser, const char *word);
void dn_syntax_expect(dn_syntax_parser *parser, const char *word);
dn_value dn_syntax_expect_name(dn_syntax_parser *parser);
_Noreturn void dn_syntax_fail_expected(dn_syntax_parser *parser, const char *expected);
/* Counts a level of nesting, which the caller ends by decrementing `depth`. */
void dn_syntax_descend(dn_syntax_parser *parser);
dn_jinja_node *dn_syntax_node(dn_syntax_parser *parser, dn_node_kind kind, dn_jinja_node *subject);
/* Puts `item` at *tail, the end of the items of `node`. Returns the new end. */
dn_jinja_node **dn_syntax_append(dn_jinja_node *node, dn_jinja_node **tail, dn_jinja_node *item);
/* Whether a list goes on, after accepting the comma or the closing bracket. */
bool dn_syntax_has_item(dn_syntax_parser *parser, const dn_jinja_node *node, const char *close);

/* parse_expression.c */

/* A variable, or a constant such as true. */
dn_jinja_node *dn_syntax_name(dn_syntax_parser *parser);
dn_jinja_node *dn_syntax_expression(dn_syntax_parser *parser);
/* An expression, or several with commas. Without `conditional`, "if" ends it. */
dn_jinja_node *dn_syntax_tuple(dn_syntax_parser *parser, bool conditional);
/* A filter's name and arguments. */
dn_jinja_node *dn_syntax_filter(dn_syntax_parser *parser, dn_jinja_node *subject);

#endif
