/* Grammars as vLLM and llama.cpp take them: rules `name ::= body`, from `root`. */
#include "grammar/notation/notation.h"
#include "grammar/notation/rules.h"

#include <ctype.h>

typedef struct {
    dn_cursor cursor;
    dn_rules rules;
} reader;

static void skip_space(dn_cursor *cursor)
{
    for (bool comment = false; cursor->at < cursor->end; cursor->at++) {
        comment = (comment || *cursor->at == '#') && *cursor->at != '\n';
        if (!comment && !isspace((unsigned char)*cursor->at))
            return;
    }
}

static bool read_name(dn_cursor *cursor, dn_rule_name name)
{
    bool found = dn_read_rule_name(cursor, "-_", name);
    skip_space(cursor);
    return found;
}

bool dn_is_ebnf(dn_cursor cursor)
{
    dn_rule_name name;
    skip_space(&cursor);
    return read_name(&cursor, name) && dn_cursor_take(&cursor, "::=");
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
    dn_rule_name name;
    if (dn_cursor_take(cursor, "\""))
        return read_string(cursor);
    if (dn_cursor_take(cursor, "["))
        return dn_read_class(cursor);
    if (dn_cursor_take(cursor, "."))
        return dn_spell_range(cursor->graph, 0, DN_LAST_CHARACTER, DN_AS_UTF8);
    if (!dn_cursor_take(cursor, "("))
        return read_name(cursor, name)
                   ? dn_use_rule(&in->rules, name)
                   : dn_cursor_fail(cursor, "expected a string, a class, a group or a rule's name");
    if (++cursor->depth > DN_MAX_NESTING)
        return dn_cursor_fail(cursor, "groups nest deeper than the limit of 128");
    dn_expr body = read_alternatives(in);
    cursor->depth--;
    return dn_cursor_take(cursor, ")") ? body : dn_cursor_fail(cursor, "a group is not closed");
}

static bool ends_sequence(dn_cursor cursor)
{
    return cursor.at == cursor.end || *cursor.at == '|' || *cursor.at == ')' || dn_is_ebnf(cursor);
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
    dn_rule_name name;
    if (read_name(&in->cursor, name) && dn_cursor_take(&in->cursor, "::="))
        dn_define_rule(&in->rules, name, read_alternatives(in));
    else
        dn_cursor_fail(&in->cursor, "expected a rule's name and ::=");
}

dn_expr dn_ebnf(dn_cursor cursor)
{
    reader in = {cursor, {cursor.graph}};
    dn_expr root = dn_use_rule(&in.rules, "root");
    for (skip_space(&in.cursor); dn_graph_ok(cursor.graph) && in.cursor.at < in.cursor.end;)
        read_rule(&in);
    dn_finish_rules(&in.rules);
    return root;
}
