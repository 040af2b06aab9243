/* Regular expressions. Lookahead works only at a pattern's start, where it is a second pattern for
 * the same string. */
#include "grammar/automaton.h"
#include "grammar/notation.h"

static dn_expr read_alternatives(dn_cursor *cursor);

static dn_expr read_group_body(dn_cursor *cursor)
{
    if (++cursor->depth > DN_MAX_NESTING)
        return dn_cursor_fail(cursor, "groups nest deeper than the limit of 128");
    dn_expr body = read_alternatives(cursor);
    cursor->depth--;
    return dn_cursor_take(cursor, ")") ? body : dn_cursor_fail(cursor, "a group is not closed");
}

static dn_expr read_group(dn_cursor *cursor)
{
    if (dn_cursor_take(cursor, "?<=") || dn_cursor_take(cursor, "?<!") ||
        dn_cursor_take(cursor, "?=") || dn_cursor_take(cursor, "?!"))
        return dn_cursor_fail(cursor,
                              "lookaround is not supported, but for lookahead at the start,");
    if (dn_cursor_take(cursor, "?P<") || dn_cursor_take(cursor, "?<")) {
        while (cursor->at < cursor->end && *cursor->at++ != '>')
            continue;
    } else if (!dn_cursor_take(cursor, "?:") && dn_cursor_take(cursor, "?")) {
        return dn_cursor_fail(cursor, "this kind of group is not supported");
    }
    return read_group_body(cursor);
}

static dn_expr read_atom(dn_cursor *cursor)
{
    static const char dot[] = "^\\n\\r\\u2028\\u2029]";
    if (dn_cursor_take(cursor, "("))
        return read_group(cursor);
    if (dn_cursor_take(cursor, "["))
        return dn_read_class(cursor);
    if (dn_cursor_take(cursor, "."))
        return dn_read_class(&(dn_cursor){cursor->graph, dot, dot, dot + strlen(dot)});
    if (dn_cursor_take(cursor, "^") || dn_cursor_take(cursor, "\\A"))
        return DN_AT_START;
    if (dn_cursor_take(cursor, "$") || dn_cursor_take(cursor, "\\Z"))
        return DN_AT_END;
    if (*cursor->at == '*' || *cursor->at == '+' || *cursor->at == '?')
        return dn_cursor_fail(cursor, "a repetition has nothing to repeat");
    return dn_read_character(cursor);
}

static dn_expr read_sequence(dn_cursor *cursor)
{
    dn_expr sequence = DN_EMPTY;
    while (cursor->at < cursor->end && *cursor->at != '|' && *cursor->at != ')' &&
           dn_graph_ok(cursor->graph)) {
        dn_expr atom = read_atom(cursor);
        /* A lazy repetition matches the same strings. */
        if (dn_read_repetition(cursor, &atom))
            dn_cursor_take(cursor, "?");
        sequence = dn_then(cursor->graph, sequence, atom);
    }
    return sequence;
}

static dn_expr read_alternatives(dn_cursor *cursor)
{
    dn_expr any = read_sequence(cursor);
    while (dn_cursor_take(cursor, "|"))
        any = dn_either(cursor->graph, any, read_sequence(cursor));
    return any;
}

/* One alternative of the whole pattern, as the strings that it accepts. */
static dn_expr read_branch(dn_cursor *cursor, bool anywhere)
{
    dn_graph *graph = cursor->graph;
    dn_expr anything = dn_any_characters(graph, 0, DN_UNBOUNDED), allowed = anything;
    bool anchored = dn_cursor_take(cursor, "^") || !anywhere, negative;
    while (anchored &&
           ((negative = dn_cursor_take(cursor, "(?!")) || dn_cursor_take(cursor, "(?="))) {
        dn_expr ahead = dn_then(graph, read_group_body(cursor), anything);
        allowed = negative ? dn_except(graph, allowed, ahead) : dn_both(graph, allowed, ahead);
    }
    dn_expr body = read_sequence(cursor);
    body = DN_IN_ORDER(graph, anchored ? DN_EMPTY : anything, body, anywhere ? anything : DN_EMPTY);
    return allowed == anything ? body : dn_both(graph, body, allowed);
}

dn_expr dn_regex(dn_graph *graph, const char *pattern, size_t length, bool anywhere)
{
    dn_cursor cursor = {graph, pattern, pattern, pattern + length, DN_AS_CHARACTERS};
    dn_expr any = read_branch(&cursor, anywhere);
    while (dn_graph_ok(graph) && dn_cursor_take(&cursor, "|"))
        any = dn_either(graph, any, read_branch(&cursor, anywhere));
    return cursor.at == cursor.end ? any : dn_cursor_fail(&cursor, "a ) closes no group");
}
