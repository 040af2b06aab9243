/* Expressions, with Jinja's precedence, which is not Python's: ~ binds tighter than +, ** groups
 * to the left, and filters bind tighter than all of them. */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_JOIN,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY
} precedence;

/* The operations of each level, which are neighbours in their enum. */
static const struct {
    dn_jinja_operation first, last;
} operations_of[] = {
    [LEVEL_OR] = {OPERATION_OR, OPERATION_OR},
    [LEVEL_AND] = {OPERATION_AND, OPERATION_AND},
    [LEVEL_COMPARISON] = {OPERATION_EQUAL, OPERATION_IN},
    [LEVEL_SUM] = {OPERATION_ADD, OPERATION_SUBTRACT},
    [LEVEL_JOIN] = {OPERATION_JOIN, OPERATION_JOIN},
    [LEVEL_PRODUCT] = {OPERATION_MULTIPLY, OPERATION_MODULO},
    [LEVEL_POWER] = {OPERATION_POWER, OPERATION_POWER},
};

static bool accept_operation(dn_syntax_parser *parser, precedence level,
                             dn_jinja_operation *operation)
{
    if (level == LEVEL_COMPARISON && dn_lexeme_is(parser->lexeme->next, "in") &&
        dn_syntax_accept(parser, "not")) {
        *operation = OPERATION_NOT_IN;
        return dn_syntax_accept(parser, "in");
    }
    for (*operation = operations_of[level].first; *operation <= operations_of[level].last;
         ++*operation)
        if (dn_syntax_accept(parser, dn_operation_symbol(*operation)))
            return true;
    return false;
}

static dn_jinja_node *literal(dn_syntax_parser *parser, dn_value value)
{
    dn_jinja_node *node = dn_syntax_node(parser, NODE_LITERAL, NULL);
    node->value = value;
    return node;
}

/* A constant list is built once, so that `role in ['a', 'b']` costs a loop no memory. */
static dn_jinja_node *fold_constant(dn_syntax_parser *parser, dn_jinja_node *sequence)
{
    for (const dn_jinja_node *item = sequence->items; item; item = item->next)
        if (item->kind != NODE_LITERAL)
            return sequence;
    dn_value *items, list = dn_list_allocate(parser->jinja, sequence->item_count, &items);
    for (const dn_jinja_node *item = sequence->items; item; item = item->next)
        *items++ = item->value;
    list.kind = sequence->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE;
    return literal(parser, list);
}

static dn_jinja_node *parse_list(dn_syntax_parser *parser)
{
    dn_jinja_node *list = dn_syntax_node(parser, NODE_LIST, NULL), **tail = &list->items;
    while (dn_syntax_has_item(parser, list, "]"))
        tail = dn_syntax_append(list, tail, dn_syntax_expression(parser));
    return fold_constant(parser, list);
}

static dn_jinja_node *parse_dict(dn_syntax_parser *parser)
{
    dn_jinja_node *dict = dn_syntax_node(parser, NODE_DICT, NULL), **tail = &dict->items;
    while (dn_syntax_has_item(parser, dict, "}")) {
        tail = dn_syntax_append(dict, tail, dn_syntax_expression(parser));
        dn_syntax_expect(parser, ":");
        tail = dn_syntax_append(dict, tail, dn_syntax_expression(parser));
    }
    return dict;
}

dn_jinja_node *dn_syntax_name(dn_syntax_parser *parser)
{
    dn_value name = dn_syntax_expect_name(parser);
    if (dn_string_is(name, "true") || dn_string_is(name, "True"))
        return literal(parser, dn_boolean(true));
    if (dn_string_is(name, "false") || dn_string_is(name, "False"))
        return literal(parser, dn_boolean(false));
    if (dn_string_is(name, "none") || dn_string_is(name, "None"))
        return literal(parser, dn_none());
    parser->uses |= dn_string_is(name, "varargs")  ? NODE_USES_VARARGS
                    : dn_string_is(name, "kwargs") ? NODE_USES_KWARGS
                    : dn_string_is(name, "caller") ? NODE_USES_CALLER
                                                   : 0;
    dn_jinja_node *node = dn_syntax_node(parser, NODE_NAME, NULL);
    node->value = name;
    return node;
}

static bool at_literal(const dn_syntax_parser *parser, dn_value_kind kind)
{
    return parser->lexeme->kind == LEXEME_LITERAL && parser->lexeme->value.kind == kind;
}

static dn_jinja_node *parse_literal(dn_syntax_parser *parser)
{
    dn_value value = parser->lexeme->value;
    dn_syntax_advance(parser);
    if (value.kind != VALUE_STRING)
        return literal(parser, value);
    /* Not dn_value_concatenate: renders would race for the room that it leaves to grow into. */
    size_t mark = parser->jinja->output.length;
    dn_value_write(parser->jinja, value);
    for (; at_literal(parser, VALUE_STRING); dn_syntax_advance(parser))
        dn_value_write(parser->jinja, parser->lexeme->value);
    return literal(parser, dn_string_take(parser->jinja, mark));
}

static dn_jinja_node *parse_primary(dn_syntax_parser *parser)
{
    if (parser->lexeme->kind == LEXEME_NAME)
        return dn_syntax_name(parser);
    if (parser->lexeme->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    if (dn_syntax_accept(parser, "["))
        return parse_list(parser);
    if (dn_syntax_accept(parser, "{"))
        return parse_dict(parser);
    if (!dn_syntax_accept(parser, "("))
        dn_syntax_fail_expected(parser, "an expression");
    dn_jinja_node *inner = dn_lexeme_is(parser->lexeme, ")")
                               ? dn_syntax_node(parser, NODE_TUPLE, NULL)
                               : dn_syntax_tuple(parser, true);
    dn_syntax_expect(parser, ")");
    return inner;
}

/* Reads up to the closing bracket. Keyword arguments come last. */
static dn_jinja_node *parse_arguments(dn_syntax_parser *parser, dn_jinja_node *call)
{
    bool has_keyword = false;
    for (dn_jinja_node **tail = &call->items; dn_syntax_has_item(parser, call, ")");) {
        if (dn_syntax_accept(parser, "*") || dn_syntax_accept(parser, "**"))
            dn_jinja_refuse(parser->jinja, "unpacking arguments with * or **");
        has_keyword |= dn_lexeme_is(parser->lexeme->next, "=");
        dn_jinja_node *argument;
        if (has_keyword) {
            argument = dn_syntax_node(parser, NODE_KEYWORD, NULL);
            argument->value = dn_syntax_expect_name(parser);
            dn_syntax_expect(parser, "=");
            argument->subject = dn_syntax_expression(parser);
        } else {
            argument = dn_syntax_expression(parser);
        }
        tail = dn_syntax_append(call, tail, argument);
    }
    return call;
}

static dn_jinja_node *parse_attribute(dn_syntax_parser *parser, dn_jinja_node *subject)
{
    dn_jinja_node *node = dn_syntax_node(parser, NODE_ATTRIBUTE, subject);
    if (at_literal(parser, VALUE_INTEGER)) {
        node->kind = NODE_ITEM;
        node->operand = parse_literal(parser);
    } else {
        node->value = dn_syntax_expect_name(parser);
        node->builtin = dn_jinja_find_method(node->value);
    }
    return node;
}

static dn_jinja_node *parse_bound(dn_syntax_parser *parser)
{
    bool absent = dn_lexeme_is(parser->lexeme, ":") || dn_lexeme_is(parser->lexeme, "]");
    return absent ? literal(parser, dn_none()) : dn_syntax_expression(parser);
}

static dn_jinja_node *parse_subscript(dn_syntax_parser *parser, dn_jinja_node *subject)
{
    dn_jinja_node *node = dn_syntax_node(parser, NODE_ITEM, subject), *first = parse_bound(parser);
    if (dn_syntax_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            dn_syntax_accept(parser, ":") ? parse_bound(parser) : literal(parser, dn_none());
    } else {
        node->operand = first;
    }
    dn_syntax_expect(parser, "]");
    return node;
}

static dn_jinja_node *parse_postfix(dn_syntax_parser *parser, dn_jinja_node *node)
{
    for (;;) {
        if (dn_syntax_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (dn_syntax_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (dn_syntax_accept(parser, "("))
            node = parse_arguments(parser, dn_syntax_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static dn_jinja_node *parse_builtin_name(dn_syntax_parser *parser, dn_node_kind kind,
                                         dn_jinja_node *subject)
{
    dn_jinja_node *node = dn_syntax_node(parser, kind, subject);
    node->value = dn_syntax_expect_name(parser);
    node->builtin =
        kind == NODE_FILTER ? dn_jinja_find_filter(node->value) : dn_jinja_find_test(node->value);
    if (!node->builtin && !parser->unknown && !parser->open_conditions)
        parser->unknown = node;
    return node;
}

dn_jinja_node *dn_syntax_filter(dn_syntax_parser *parser, dn_jinja_node *subject)
{
    dn_jinja_node *filter = parse_builtin_name(parser, NODE_FILTER, subject);
    return dn_syntax_accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

/* As in `is divisibleby 3`. */
static bool at_bare_argument(const dn_lexeme *lexeme)
{
    if (lexeme->kind == LEXEME_NAME)
        return !dn_lexeme_is(lexeme, "else") && !dn_lexeme_is(lexeme, "or") &&
               !dn_lexeme_is(lexeme, "and");
    return lexeme->kind == LEXEME_LITERAL || dn_lexeme_is(lexeme, "[") || dn_lexeme_is(lexeme, "{");
}

static dn_jinja_node *parse_test(dn_syntax_parser *parser, dn_jinja_node *subject)
{
    bool negated = dn_syntax_accept(parser, "not");
    dn_jinja_node *test = parse_builtin_name(parser, NODE_TEST, subject);
    if (dn_syntax_accept(parser, "("))
        parse_arguments(parser, test);
    else if (at_bare_argument(parser->lexeme))
        dn_syntax_append(test, &test->items, parse_postfix(parser, parse_primary(parser)));
    return negated ? dn_syntax_node(parser, NODE_NOT, test) : test;
}

static dn_jinja_node *parse_signed(dn_syntax_parser *parser)
{
    dn_jinja_operation sign;
    if (!accept_operation(parser, LEVEL_SUM, &sign))
        return parse_postfix(parser, parse_primary(parser));
    dn_syntax_descend(parser);
    dn_jinja_node *node = dn_syntax_node(parser, NODE_SIGN, parse_signed(parser));
    node->operation = sign;
    parser->depth--;
    return node;
}

static dn_jinja_node *parse_unary(dn_syntax_parser *parser)
{
    for (dn_jinja_node *node = parse_signed(parser);;) {
        if (dn_syntax_accept(parser, "|"))
            node = dn_syntax_filter(parser, node);
        else if (dn_syntax_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (dn_syntax_accept(parser, "("))
            node = parse_arguments(parser, dn_syntax_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static dn_jinja_node *parse_level(dn_syntax_parser *parser, precedence level);

static dn_jinja_node *parse_not(dn_syntax_parser *parser)
{
    if (!dn_syntax_accept(parser, "not"))
        return parse_level(parser, LEVEL_COMPARISON);
    dn_syntax_descend(parser);
    dn_jinja_node *node = dn_syntax_node(parser, NODE_NOT, parse_not(parser));
    parser->depth--;
    return node;
}

static dn_jinja_node *parse_level(dn_syntax_parser *parser, precedence level)
{
    if (level == LEVEL_UNARY)
        return parse_unary(parser);
    if (level == LEVEL_NOT)
        return parse_not(parser);
    dn_jinja_node *node = parse_level(parser, level + 1), **comparisons = NULL;
    for (dn_jinja_operation operation; accept_operation(parser, level, &operation);) {
        dn_jinja_node *binary = dn_syntax_node(parser, NODE_BINARY, node);
        binary->operation = operation;
        binary->operand = parse_level(parser, level + 1);
        if (level != LEVEL_COMPARISON) {
            node = binary;
            continue;
        }
        if (!comparisons) {
            node = dn_syntax_node(parser, NODE_COMPARISON, node);
            comparisons = &node->items;
        }
        comparisons = dn_syntax_append(node, comparisons, binary);
    }
    return node;
}

static dn_jinja_node *parse_expression(dn_syntax_parser *parser, bool conditional)
{
    dn_syntax_descend(parser);
    const dn_jinja_node *unknown = parser->unknown;
    dn_jinja_node *node = parse_level(parser, LEVEL_OR);
    while (conditional && dn_syntax_accept(parser, "if")) {
        node = dn_syntax_node(parser, NODE_CONDITIONAL, node);
        node->condition = parse_level(parser, LEVEL_OR);
        if (dn_syntax_accept(parser, "else"))
            node->otherwise = dn_syntax_expression(parser);
        parser->unknown = unknown;
    }
    parser->depth--;
    return node;
}

dn_jinja_node *dn_syntax_expression(dn_syntax_parser *parser)
{
    return parse_expression(parser, true);
}

static bool at_tuple_end(const dn_lexeme *lexeme)
{
    return dn_lexeme_is(lexeme, ")") || dn_lexeme_is(lexeme, "}}") || dn_lexeme_is(lexeme, "%}");
}

dn_jinja_node *dn_syntax_tuple(dn_syntax_parser *parser, bool conditional)
{
    dn_jinja_node *first = parse_expression(parser, conditional);
    if (!dn_lexeme_is(parser->lexeme, ","))
        return first;
    dn_jinja_node *tuple = dn_syntax_node(parser, NODE_TUPLE, NULL);
    dn_jinja_node **tail = dn_syntax_append(tuple, &tuple->items, first);
    while (dn_syntax_accept(parser, ",") && !at_tuple_end(parser->lexeme))
        tail = dn_syntax_append(tuple, tail, parse_expression(parser, conditional));
    return fold_constant(parser, tuple);
}
