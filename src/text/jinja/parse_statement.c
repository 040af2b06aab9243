/* Statements. Several tags become others: a macro is a set, and a filter or call block an output.
 */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

static dn_jinja_node *parse_statements(dn_syntax_parser *parser);

/* Reads from the end of an opening tag to the name of the tag that closes or divides the block. */
static dn_jinja_node *parse_body(dn_syntax_parser *parser, bool in_loop)
{
    dn_syntax_accept(parser, ":");
    dn_syntax_expect(parser, "%}");
    bool outer_in_loop = parser->in_loop;
    parser->in_loop = in_loop;
    dn_jinja_node *body = parse_statements(parser);
    parser->in_loop = outer_in_loop;
    dn_syntax_accept(parser, "{%");
    return body;
}

static dn_jinja_node *parse_block(dn_syntax_parser *parser, bool in_loop, const char *end)
{
    dn_jinja_node *body = parse_body(parser, in_loop);
    dn_syntax_expect(parser, end);
    return body;
}

static dn_jinja_node *new_binding(dn_syntax_parser *parser, dn_node_kind kind)
{
    dn_jinja_node *node = dn_syntax_node(parser, kind, NULL);
    *parser->binding_tail = node;
    parser->binding_tail = &node->next_binding;
    return node;
}

static dn_jinja_node *parse_target(dn_syntax_parser *parser);

static dn_jinja_node *parse_single_target(dn_syntax_parser *parser)
{
    if (dn_syntax_accept(parser, "(")) {
        dn_syntax_descend(parser);
        dn_jinja_node *inner = parse_target(parser);
        dn_syntax_expect(parser, ")");
        parser->depth--;
        return inner;
    }
    dn_jinja_node *target = dn_syntax_name(parser);
    if (target->kind != NODE_NAME)
        dn_jinja_fail(parser->jinja, "cannot assign to a constant");
    if (dn_syntax_accept(parser, ".")) {
        target = dn_syntax_node(parser, NODE_ATTRIBUTE, target);
        target->value = dn_syntax_expect_name(parser);
    }
    return target;
}

static dn_jinja_node *parse_target(dn_syntax_parser *parser)
{
    dn_jinja_node *first = parse_single_target(parser);
    if (!dn_lexeme_is(parser->lexeme, ","))
        return first;
    dn_jinja_node *tuple = dn_syntax_node(parser, NODE_TUPLE, NULL);
    dn_jinja_node **tail = dn_syntax_append(tuple, &tuple->items, first);
    while (dn_syntax_accept(parser, ",") && !dn_lexeme_is(parser->lexeme, ")"))
        tail = dn_syntax_append(tuple, tail, parse_single_target(parser));
    return tuple;
}

static dn_jinja_node *parse_if(dn_syntax_parser *parser)
{
    dn_jinja_node *first = NULL, **branch = &first;
    parser->open_conditions++;
    do {
        dn_jinja_node *node = *branch = dn_syntax_node(parser, NODE_IF, NULL);
        node->condition = dn_syntax_tuple(parser, false);
        node->body = parse_body(parser, parser->in_loop);
        branch = &node->otherwise;
    } while (dn_syntax_accept(parser, "elif"));
    if (dn_syntax_accept(parser, "else"))
        *branch = parse_body(parser, parser->in_loop);
    parser->open_conditions--;
    dn_syntax_expect(parser, "endif");
    return first;
}

static dn_jinja_node *parse_for(dn_syntax_parser *parser)
{
    dn_jinja_node *node = new_binding(parser, NODE_FOR);
    node->target = parse_target(parser);
    dn_syntax_expect(parser, "in");
    node->subject = dn_syntax_tuple(parser, false);
    if (dn_syntax_accept(parser, "if"))
        node->condition = dn_syntax_expression(parser);
    if (dn_syntax_accept(parser, "recursive"))
        node->flags = NODE_RECURSIVE;
    node->body = parse_body(parser, true);
    if (dn_syntax_accept(parser, "else"))
        node->otherwise = parse_body(parser, parser->in_loop && !node->flags);
    dn_syntax_expect(parser, "endfor");
    return node;
}

/* A block's text, passed through the filters that come first. */
static dn_jinja_node *parse_capture(dn_syntax_parser *parser, bool has_filter, const char *end)
{
    dn_jinja_node *capture = dn_syntax_node(parser, NODE_CAPTURE, NULL), *filtered = capture;
    for (; has_filter; has_filter = dn_syntax_accept(parser, "|"))
        filtered = dn_syntax_filter(parser, filtered);
    capture->body = parse_block(parser, false, end);
    return filtered;
}

static dn_jinja_node *parse_set(dn_syntax_parser *parser)
{
    dn_jinja_node *node = new_binding(parser, NODE_SET);
    node->target = parse_target(parser);
    node->subject = dn_syntax_accept(parser, "=")
                        ? dn_syntax_tuple(parser, true)
                        : parse_capture(parser, dn_syntax_accept(parser, "|"), "endset");
    return node;
}

static dn_jinja_node *parse_filter_block(dn_syntax_parser *parser)
{
    return dn_syntax_node(parser, NODE_OUTPUT, parse_capture(parser, true, "endfilter"));
}

static void parse_parameters(dn_syntax_parser *parser, dn_jinja_node *macro)
{
    for (dn_jinja_node **tail = &macro->items; dn_syntax_has_item(parser, macro, ")");) {
        dn_jinja_node *parameter = dn_syntax_node(parser, NODE_KEYWORD, NULL);
        parameter->value = dn_syntax_expect_name(parser);
        if (dn_syntax_accept(parser, "="))
            parameter->subject = dn_syntax_expression(parser);
        tail = dn_syntax_append(macro, tail, parameter);
    }
}

static void parse_macro_body(dn_syntax_parser *parser, dn_jinja_node *macro, const char *end)
{
    uint32_t outer_uses = parser->uses;
    parser->uses = 0;
    macro->body = parse_block(parser, false, end);
    macro->flags = parser->uses;
    parser->uses |= outer_uses;
}

static dn_jinja_node *parse_macro(dn_syntax_parser *parser)
{
    dn_jinja_node *macro = dn_syntax_node(parser, NODE_MACRO, NULL);
    dn_jinja_node *node = dn_syntax_node(parser, NODE_SET, macro);
    node->target = dn_syntax_node(parser, NODE_NAME, NULL);
    node->target->value = macro->value = dn_syntax_expect_name(parser);
    dn_syntax_expect(parser, "(");
    parse_parameters(parser, macro);
    parse_macro_body(parser, macro, "endmacro");
    return node;
}

static dn_jinja_node *parse_call_block(dn_syntax_parser *parser)
{
    dn_jinja_node *macro = dn_syntax_node(parser, NODE_MACRO, NULL);
    dn_jinja_node *argument = dn_syntax_node(parser, NODE_KEYWORD, macro);
    argument->value = macro->value = dn_string_from("caller");
    if (dn_syntax_accept(parser, "("))
        parse_parameters(parser, macro);
    dn_jinja_node *call = dn_syntax_expression(parser), **tail = &call->items;
    if (call->kind != NODE_CALL)
        dn_syntax_fail_expected(parser, "a call");
    while (*tail)
        tail = &(*tail)->next;
    dn_syntax_append(call, tail, argument);
    parse_macro_body(parser, macro, "endcall");
    return dn_syntax_node(parser, NODE_OUTPUT, call);
}

static dn_jinja_node *parse_with(dn_syntax_parser *parser)
{
    dn_jinja_node *node = dn_syntax_node(parser, NODE_WITH, NULL), **tail = &node->items;
    while (!dn_lexeme_is(parser->lexeme, "%}")) {
        if (node->items)
            dn_syntax_expect(parser, ",");
        dn_jinja_node *binding = new_binding(parser, NODE_SET);
        binding->target = parse_target(parser);
        dn_syntax_expect(parser, "=");
        binding->subject = dn_syntax_expression(parser);
        tail = dn_syntax_append(node, tail, binding);
    }
    node->body = parse_block(parser, parser->in_loop, "endwith");
    return node;
}

/* It marks the assistant's text for training. All that it does to a prompt is to open a scope. */
static dn_jinja_node *parse_generation(dn_syntax_parser *parser)
{
    dn_jinja_node *node = dn_syntax_node(parser, NODE_WITH, NULL);
    node->body = parse_block(parser, false, "endgeneration");
    return node;
}

static dn_jinja_node *parse_loop_control(dn_syntax_parser *parser, dn_node_kind kind)
{
    if (!parser->in_loop)
        dn_jinja_fail(parser->jinja, "'%s' is outside a loop",
                      kind == NODE_BREAK ? "break" : "continue");
    return dn_syntax_node(parser, kind, NULL);
}

static dn_jinja_node *parse_break(dn_syntax_parser *parser)
{
    return parse_loop_control(parser, NODE_BREAK);
}

static dn_jinja_node *parse_continue(dn_syntax_parser *parser)
{
    return parse_loop_control(parser, NODE_CONTINUE);
}

static dn_jinja_node *parse_tag(dn_syntax_parser *parser)
{
    static const struct {
        const char *name;
        dn_jinja_node *(*parse)(dn_syntax_parser *); /* NULL if Dunlin lacks the tag */
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"call", parse_call_block},
        {"filter", parse_filter_block},
        {"with", parse_with},
        {"generation", parse_generation},
        {"break", parse_break},
        {"continue", parse_continue},
        {"autoescape", NULL},
        {"block", NULL},
        {"extends", NULL},
        {"from", NULL},
        {"import", NULL},
        {"include", NULL},
        {"print", NULL},
    };
    dn_value name = dn_syntax_expect_name(parser);
    for (size_t i = 0; i < DN_COUNT(tags); i++) {
        if (!dn_string_is(name, tags[i].name))
            continue;
        if (!tags[i].parse)
            dn_jinja_refuse(parser->jinja, "the tag '%s'", tags[i].name);
        return tags[i].parse(parser);
    }
    dn_jinja_fail(parser->jinja, "unexpected tag '%.*s'", DN_QUOTE(name));
}

static dn_jinja_node *parse_statement(dn_syntax_parser *parser)
{
    if (dn_syntax_accept(parser, "{%")) {
        dn_jinja_node *node = parse_tag(parser);
        dn_syntax_expect(parser, "%}");
        return node;
    }
    dn_jinja_node *node = dn_syntax_node(parser, NODE_OUTPUT, NULL);
    if (dn_syntax_accept(parser, "{{")) {
        node->subject = dn_syntax_tuple(parser, true);
        dn_syntax_expect(parser, "}}");
    } else {
        node->subject = dn_syntax_node(parser, NODE_LITERAL, NULL);
        node->subject->value = parser->lexeme->value;
        dn_syntax_advance(parser);
    }
    return node;
}

static bool at_body_end(const dn_lexeme *lexeme)
{
    const dn_lexeme *tag = lexeme->next;
    if (!dn_lexeme_is(lexeme, "{%") || tag->kind != LEXEME_NAME)
        return lexeme->kind == LEXEME_END;
    return dn_lexeme_is(tag, "elif") || dn_lexeme_is(tag, "else") ||
           (tag->value.length > 3 && memcmp(tag->value.text, "end", 3) == 0);
}

static dn_jinja_node *parse_statements(dn_syntax_parser *parser)
{
    dn_jinja_node *first = NULL;
    dn_syntax_descend(parser);
    for (dn_jinja_node **tail = &first; !at_body_end(parser->lexeme); tail = &(*tail)->next)
        *tail = parse_statement(parser);
    parser->depth--;
    return first;
}

dn_syntax dn_jinja_parse(dn_jinja *jinja, const char *source, size_t length)
{
    dn_syntax syntax = {0};
    dn_syntax_parser parser = {.jinja = jinja,
                               .lexeme = dn_jinja_lex(jinja, source, length),
                               .binding_tail = &syntax.first_binding};
    jinja->line = 1;
    syntax.body = parse_statements(&parser);
    if (dn_syntax_accept(&parser, "{%"))
        parse_tag(&parser); /* fails: the tag closes nothing */
    /* As in Jinja, a missing filter or test under a condition fails only if it is reached. */
    if (parser.unknown) {
        jinja->line = parser.unknown->line;
        dn_builtin_fail_unknown(jinja, parser.unknown->kind == NODE_FILTER ? "filter" : "test",
                                parser.unknown->value);
    }
    return syntax;
}
