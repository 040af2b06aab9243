/* Reading lexemes and making nodes. */
#include "text/jinja/parser.h"

#include <stdio.h>

bool dn_lexeme_is(const dn_lexeme *lexeme, const char *word)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           dn_string_is(lexeme->value, word);
}

void dn_syntax_advance(dn_syntax_parser *parser)
{
    parser->jinja->line = parser->lexeme->line;
    parser->lexeme = parser->lexeme->next;
}

bool dn_syntax_accept(dn_syntax_parser *parser, const char *word)
{
    bool found = dn_lexeme_is(parser->lexeme, word);
    if (found)
        dn_syntax_advance(parser);
    return found;
}

void dn_syntax_fail_expected(dn_syntax_parser *parser, const char *expected)
{
    const dn_lexeme *found = parser->lexeme;
    parser->jinja->line = found->line;
    if (found->kind == LEXEME_END || found->kind == LEXEME_LITERAL)
        dn_jinja_fail(parser->jinja, "expected %s, found %s", expected,
                      found->kind == LEXEME_END ? "the end" : dn_value_type_name(found->value));
    dn_jinja_fail(parser->jinja, "expected %s, found '%.*s'", expected, DN_QUOTE(found->value));
}

void dn_syntax_expect(dn_syntax_parser *parser, const char *word)
{
    if (dn_syntax_accept(parser, word))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    dn_syntax_fail_expected(parser, quoted);
}

dn_value dn_syntax_expect_name(dn_syntax_parser *parser)
{
    if (parser->lexeme->kind != LEXEME_NAME)
        dn_syntax_fail_expected(parser, "a name");
    dn_value name = parser->lexeme->value;
    dn_syntax_advance(parser);
    return name;
}

void dn_syntax_descend(dn_syntax_parser *parser)
{
    if (++parser->depth > DN_JINJA_MAX_SYNTAX_DEPTH)
        dn_jinja_fail(parser->jinja, "the syntax nests deeper than the limit of %d levels",
                      DN_JINJA_MAX_SYNTAX_DEPTH);
}

dn_jinja_node *dn_syntax_node(dn_syntax_parser *parser, dn_node_kind kind, dn_jinja_node *subject)
{
    dn_jinja_node *node = dn_jinja_allocate(parser->jinja, 1, sizeof *node);
    *node = (dn_jinja_node){.kind = kind, .line = parser->jinja->line, .subject = subject};
    return node;
}

dn_jinja_node **dn_syntax_append(dn_jinja_node *node, dn_jinja_node **tail, dn_jinja_node *item)
{
    node->item_count++;
    *tail = item;
    return &item->next;
}

bool dn_syntax_has_item(dn_syntax_parser *parser, const dn_jinja_node *node, const char *close)
{
    if (node->items && !dn_syntax_accept(parser, ",")) {
        dn_syntax_expect(parser, close);
        return false;
    }
    return !dn_syntax_accept(parser, close);
}
