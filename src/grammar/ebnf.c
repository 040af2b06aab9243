/* Grammars as vLLM and llama.cpp take them: rules `name ::= body`, from `root`. */
#include "grammar/notation.h"

#include <ctype.h>
#include <json-c/json.h>
#include <stdio.h>

enum { NAME_BYTES = 128 };

typedef struct {
    dn_cursor cursor;
    json_object *rules; /* by name: the expression, negative until it is defined */
} reader;

static void skip_space(dn_cursor *cursor)
{
    for (bool comment = false; cursor->at < cursor->end; cursor->at++) {
        comment = (comment || *cursor->at == '#') && *cursor->at != '\n';
        if (!comment && !isspace((unsigned char)*cursor->at))
            return;
    }
}

static bool read_name(dn_cursor *cursor, char name[NAME_BYTES])
{
    const char *start = cursor->at;
    while (cursor->at < cursor->end && cursor->at - start < NAME_BYTES - 1 &&
           (isalnum((unsigned char)*cursor->at) || *cursor->at == '-' || *cursor->at == '_'))
        cursor->at++;
    snprintf(name, NAME_BYTES, "%.*s", (int)(cursor->at - start), start);
    skip_space(cursor);
    return *name != '\0';
}

static json_object *find_rule(reader *in, const char *name)
{
    json_object *rule = json_object_object_get(in->rules, name);
    if (rule)
        return rule;
    rule = json_object_new_int(-(int32_t)dn_declare(in->cursor.graph));
    if (rule && json_object_object_add(in->rules, name, rule) == 0)
        return rule;
    json_object_put(rule);
    dn_graph_fail_memory(in->cursor.graph);
    return NULL;
}

static dn_expr use_rule(reader *in, const char *name)
{
    int32_t number = json_object_get_int(find_rule(in, name));
    return (dn_expr)(number < 0 ? -number : number);
}

static dn_expr read_string(dn_cursor *cursor)
{
    dn_expr text = DN_EMPTY;
    while (dn_graph_ok(cursor->graph) && !dn_cursor_take(cursor, "\""))
        text = dn_then(cursor->graph, text, dn_read_character(cursor));
    return text;
}

static dn_expr read_alternatives(reader *in);

static dn_expr read_atom(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    char name[NAME_BYTES];
    if (dn_cursor_take(cursor, "\""))
        return read_string(cursor);
    if (dn_cursor_take(cursor, "["))
        return dn_read_class(cursor);
    if (dn_cursor_take(cursor, "."))
        return dn_spell_range(cursor->graph, 0, DN_LAST_CHARACTER, DN_AS_UTF8);
    if (!dn_cursor_take(cursor, "("))
        return read_name(cursor, name)
                   ? use_rule(in, name)
                   : dn_cursor_fail(cursor, "expected a string, a class, a group or a rule's name");
    if (++cursor->depth > DN_MAX_NESTING)
        return dn_cursor_fail(cursor, "groups nest deeper than the limit of 128");
    dn_expr body = read_alternatives(in);
    cursor->depth--;
    return dn_cursor_take(cursor, ")") ? body : dn_cursor_fail(cursor, "a group is not closed");
}

static bool ends_sequence(dn_cursor cursor)
{
    char name[NAME_BYTES];
    return cursor.at == cursor.end || *cursor.at == '|' || *cursor.at == ')' ||
           (read_name(&cursor, name) && dn_cursor_take(&cursor, "::="));
}

static dn_expr read_alternatives(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    dn_expr any = DN_NOTHING;
    do {
        dn_expr sequence = DN_EMPTY;
        for (skip_space(cursor); dn_graph_ok(cursor->graph) && !ends_sequence(*cursor);) {
            dn_expr atom = read_atom(in);
            do
                skip_space(cursor);
            while (dn_read_repetition(cursor, &atom));
            sequence = dn_then(cursor->graph, sequence, atom);
        }
        any = dn_either(cursor->graph, any, sequence);
    } while (dn_cursor_take(cursor, "|"));
    return any;
}

static void read_rule(reader *in)
{
    char name[NAME_BYTES];
    if (!read_name(&in->cursor, name) || !dn_cursor_take(&in->cursor, "::=")) {
        dn_cursor_fail(&in->cursor, "expected a rule's name and ::=");
        return;
    }
    dn_expr declared = use_rule(in, name);
    json_object *rule = find_rule(in, name);
    if (json_object_get_int(rule) > 0)
        dn_graph_fail(in->cursor.graph, "the rule %s is defined twice", name);
    json_object_set_int(rule, (int)declared);
    dn_define(in->cursor.graph, declared, read_alternatives(in));
}

dn_expr dn_ebnf(dn_graph *graph, const char *text, size_t length)
{
    reader in = {{graph, text, text, text + length, DN_AS_UTF8}, json_object_new_object()};
    if (!in.rules)
        return dn_graph_fail_memory(graph);
    dn_expr root = use_rule(&in, "root");
    for (skip_space(&in.cursor); dn_graph_ok(graph) && in.cursor.at < in.cursor.end;)
        read_rule(&in);
    json_object_iter rule;
    json_object_object_foreachC(in.rules, rule)
    {
        if (json_object_get_int(rule.val) < 0)
            dn_graph_fail(graph, "the rule %s is not defined", rule.key);
    }
    json_object_put(in.rules);
    return root;
}
