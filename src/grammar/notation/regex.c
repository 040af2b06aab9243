/* Regular expressions. A lookahead is a second pattern for the rest of the string, so a part that
 * has one is built together with all that follows it. */
#include "grammar/automaton.h"
#include "grammar/notation/notation.h"

enum { MOST_LOOKAHEADS = 64 };

typedef struct {
    dn_expr expr;
    bool runs_to_end; /* it has a lookahead, and holds what follows it too */
} part;

typedef struct {
    dn_expr declared, wanted, rest;
    bool is_negative;
} lookahead;

typedef struct {
    dn_cursor cursor;
    bool is_within_text, is_lazy;
    bool may_have_moved;    /* from the string's start */
    bool cannot_tell_start; /* since a lookahead began past it */
    lookahead lookaheads[MOST_LOOKAHEADS];
    size_t lookahead_count;
} reader;

static part read_alternatives(reader *in, dn_expr next);

static part fail(reader *in, const char *problem)
{
    return (part){dn_cursor_fail(&in->cursor, problem)};
}

static dn_expr to_end(reader *in, part some, dn_expr next)
{
    return some.runs_to_end ? some.expr : dn_then(in->cursor.graph, some.expr, next);
}

static part read_group_body(reader *in, dn_expr next)
{
    dn_cursor *cursor = &in->cursor;
    if (++cursor->depth > DN_MAX_NESTING)
        return fail(in, "groups nest deeper than the limit of 128");
    part body = read_alternatives(in, next);
    cursor->depth--;
    return dn_cursor_take(cursor, ")") ? body : fail(in, "a group is not closed");
}

static part read_lookahead(reader *in, bool is_negative, dn_expr next)
{
    dn_graph *graph = in->cursor.graph;
    if (in->is_within_text)
        return fail(in, "lookahead is not supported in a grammar");
    if (in->lookahead_count == MOST_LOOKAHEADS)
        return fail(in, "a pattern passes the limit of 64 lookaheads");
    lookahead *added = &in->lookaheads[in->lookahead_count++];
    bool may_have_moved = in->may_have_moved;
    in->cannot_tell_start |= may_have_moved;
    dn_expr anything = dn_any_characters(graph, 0, DN_UNBOUNDED);
    dn_expr wanted = to_end(in, read_group_body(in, anything), anything);
    in->may_have_moved = may_have_moved;
    *added = (lookahead){dn_declare(graph), wanted, next, is_negative};
    return (part){added->declared, true};
}

/* Last first, since each may hold the later ones. */
static void resolve_lookaheads(reader *in)
{
    dn_graph *graph = in->cursor.graph;
    while (in->lookahead_count > 0) {
        lookahead last = in->lookaheads[--in->lookahead_count];
        dn_define(graph, last.declared,
                  (last.is_negative ? dn_except : dn_both)(graph, last.rest, last.wanted));
    }
}

static void read_flags(dn_cursor *cursor)
{
    for (; cursor->at < cursor->end && (*cursor->at == 'i' || *cursor->at == 's'); cursor->at++) {
        cursor->ignores_case |= *cursor->at == 'i';
        cursor->dot_takes_line_ends |= *cursor->at == 's';
    }
}

static part read_group(reader *in, dn_expr next)
{
    dn_cursor *cursor = &in->cursor, outer = *cursor;
    bool is_negative = dn_cursor_take(cursor, "?!");
    if (is_negative || dn_cursor_take(cursor, "?="))
        return read_lookahead(in, is_negative, next);
    if (dn_cursor_take(cursor, "?<=") || dn_cursor_take(cursor, "?<!"))
        return fail(in, "lookbehind is not supported");
    if (dn_cursor_take(cursor, "?P<") || dn_cursor_take(cursor, "?<")) {
        while (cursor->at < cursor->end && *cursor->at++ != '>')
            continue;
    } else if (dn_cursor_take(cursor, "?")) {
        read_flags(cursor);
        if (!dn_cursor_take(cursor, ":"))
            return fail(in, "this kind of group is not supported");
    }
    part body = read_group_body(in, next);
    cursor->ignores_case = outer.ignores_case;
    cursor->dot_takes_line_ends = outer.dot_takes_line_ends;
    return body;
}

static dn_expr read_atom(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    if (dn_cursor_take(cursor, "^") || dn_cursor_take(cursor, "\\A")) {
        if (in->cannot_tell_start)
            return dn_cursor_fail(cursor, "^ is not supported after a lookahead past the start");
        in->may_have_moved &= cursor->depth > 0;
        return DN_AT_START;
    }
    if (dn_cursor_take(cursor, "$") || dn_cursor_take(cursor, "\\Z"))
        return DN_AT_END;
    in->may_have_moved = true;
    if (dn_cursor_take(cursor, "["))
        return dn_read_class(cursor);
    if (dn_cursor_take(cursor, ".")) {
        const char *dot = cursor->dot_takes_line_ends ? "^]" : "^\\n\\r\\u2028\\u2029]";
        return dn_read_class(&(dn_cursor){cursor->graph, dot, dot, dot + strlen(dot)});
    }
    if (*cursor->at == '*' || *cursor->at == '+' || *cursor->at == '?')
        return dn_cursor_fail(cursor, "a repetition has nothing to repeat");
    return dn_read_character(cursor);
}

static void read_repetition(reader *in, part *atom, dn_expr next)
{
    dn_cursor *cursor = &in->cursor;
    if (atom->runs_to_end && dn_cursor_take(cursor, "?"))
        atom->expr = dn_either(cursor->graph, atom->expr, next);
    else if (!dn_read_repetition(cursor, &atom->expr))
        return;
    else if (atom->runs_to_end)
        fail(in, "lookahead is not supported inside a repetition");
    /* A lazy repetition matches the same strings. */
    in->is_lazy |= dn_cursor_take(cursor, "?");
}

static part read_sequence(reader *in, dn_expr next)
{
    dn_cursor *cursor = &in->cursor;
    dn_graph *graph = cursor->graph;
    /* After a lookahead, `sequence` starts again, and defines what follows that. */
    dn_expr sequence = DN_EMPTY, whole = DN_NOTHING, following = DN_NOTHING;
    while (cursor->at < cursor->end && *cursor->at != '|' && *cursor->at != ')' &&
           dn_graph_ok(graph)) {
        dn_expr after = dn_cursor_take(cursor, "(") ? dn_declare(graph) : DN_NOTHING;
        part atom = after ? read_group(in, after) : (part){read_atom(in)};
        read_repetition(in, &atom, after);
        sequence = dn_then(graph, sequence, atom.expr);
        if (atom.runs_to_end) {
            whole = following ? whole : sequence;
            dn_define(graph, following, sequence);
            following = after;
            sequence = DN_EMPTY;
        }
    }
    if (!following)
        return (part){sequence};
    dn_define(graph, following, dn_then(graph, sequence, next));
    return (part){whole, true};
}

static part read_alternatives(reader *in, dn_expr next)
{
    dn_graph *graph = in->cursor.graph;
    part any = read_sequence(in, next);
    while (dn_cursor_take(&in->cursor, "|")) {
        part other = read_sequence(in, next);
        any = any.runs_to_end || other.runs_to_end
                  ? (part){dn_either(graph, to_end(in, any, next), to_end(in, other, next)), true}
                  : (part){dn_either(graph, any.expr, other.expr)};
    }
    return any;
}

/* One alternative of the whole pattern, as the strings that it accepts. */
static dn_expr read_branch(reader *in, bool anywhere)
{
    dn_graph *graph = in->cursor.graph;
    dn_expr around = anywhere ? dn_any_characters(graph, 0, DN_UNBOUNDED) : DN_EMPTY;
    dn_expr before = dn_cursor_sees(in->cursor, "^") ? DN_EMPTY : around;
    in->may_have_moved = anywhere;
    in->cannot_tell_start = false;
    dn_expr body = to_end(in, read_sequence(in, around), around);
    resolve_lookaheads(in);
    return dn_then(graph, before, body);
}

static dn_expr read_pattern(reader *in, bool anywhere)
{
    dn_cursor *cursor = &in->cursor, flagged = *cursor;
    if (dn_cursor_take(&flagged, "(?")) {
        read_flags(&flagged);
        if (dn_cursor_take(&flagged, ")"))
            *cursor = flagged;
    }
    dn_expr any = read_branch(in, anywhere);
    while (dn_graph_ok(cursor->graph) && dn_cursor_take(cursor, "|"))
        any = dn_either(cursor->graph, any, read_branch(in, anywhere));
    return cursor->at == cursor->end ? any : dn_cursor_fail(cursor, "a ) closes no group");
}

dn_expr dn_regex(dn_graph *graph, const char *pattern, size_t length, bool anywhere)
{
    reader in = {{graph, pattern, pattern, pattern + length, DN_AS_CHARACTERS}};
    return read_pattern(&in, anywhere);
}

dn_expr dn_regex_within_text(dn_cursor cursor, bool *is_lazy)
{
    cursor.spelling = DN_AS_CHARACTERS;
    reader in = {cursor, .is_within_text = true};
    dn_expr strings = read_pattern(&in, false);
    *is_lazy |= in.is_lazy;
    return strings;
}
