/* Grammars in Lark's notation: `name: body`, from `start` or else the first rule. What only shapes
 * Lark's tree (aliases, priorities, ? and ! before a name) is read and dropped. */
#include "grammar/automaton.h"
#include "grammar/notation/notation.h"
#include "grammar/notation/rules.h"
#include "grammar/table.h"

#include <ctype.h>
#include <stdlib.h>

#define FLOAT "\\d+[eE][+-]?\\d+|(\\d+\\.\\d*|\\.\\d+)([eE][+-]?\\d+)?"

/* The terminals of Lark's module `common`. */
static const struct {
    const char *name, *pattern;
} COMMON[] = {
    {"DIGIT", "\\d"},
    {"HEXDIGIT", "[0-9a-fA-F]"},
    {"INT", "\\d+"},
    {"SIGNED_INT", "[+-]?\\d+"},
    {"DECIMAL", "\\d+\\.\\d*|\\.\\d+"},
    {"FLOAT", FLOAT},
    {"SIGNED_FLOAT", "[+-]?(" FLOAT ")"},
    {"NUMBER", FLOAT "|\\d+"},
    {"SIGNED_NUMBER", "[+-]?(" FLOAT "|\\d+)"},
    {"ESCAPED_STRING", "\"([^\"\\\\\\n]|\\\\[^\\n])*\""},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", "[a-zA-Z_]\\w*"},
    {"WS_INLINE", "[ \\t]+"},
    {"WS", "[ \\t\\f\\r\\n]+"},
    {"CR", "\\r"},
    {"LF", "\\n"},
    {"NEWLINE", "(\\r?\\n)+"},
    {"SH_COMMENT", "#[^\\n]*"},
    {"CPP_COMMENT", "//[^\\n]*"},
    {"C_COMMENT", "/\\*([^*]|\\*+[^*/])*\\*+/"},
    {"SQL_COMMENT", "--[^\\n]*"},
};

typedef struct {
    dn_cursor cursor;
    dn_rules rules;
    dn_expr first_rule;
    dn_expr ignored, gap; /* what %ignore lists; any run of that, which may follow each terminal */
    bool in_terminal, is_lazy;
    dn_words lazy_terminals; /* pairs of a declared expression and its body */
} reader;

static bool at_line_end(dn_cursor cursor)
{
    return cursor.at == cursor.end || *cursor.at == '\n' || *cursor.at == '\r';
}

/* Blanks and comments, up to the line's end. */
static void skip_blanks(dn_cursor *cursor)
{
    while (dn_cursor_take(cursor, " ") || dn_cursor_take(cursor, "\t") ||
           dn_cursor_take(cursor, "\\\n") || dn_cursor_take(cursor, "\\\r\n"))
        continue;
    if (dn_cursor_take(cursor, "//") || dn_cursor_take(cursor, "#"))
        while (!at_line_end(*cursor))
            cursor->at++;
}

static void skip_lines(dn_cursor *cursor)
{
    do
        skip_blanks(cursor);
    while (dn_cursor_take(cursor, "\n") || dn_cursor_take(cursor, "\r"));
}

/* Inside brackets, a line's end does not end the rule. */
static void skip_space(dn_cursor *cursor)
{
    (cursor->depth ? skip_lines : skip_blanks)(cursor);
}

static bool take(dn_cursor *cursor, const char *text)
{
    skip_space(cursor);
    return dn_cursor_take(cursor, text);
}

static bool read_name(dn_cursor *cursor, dn_rule_name name)
{
    skip_space(cursor);
    return dn_read_rule_name(cursor, "_", name);
}

static bool is_terminal(const char *name)
{
    return isupper((unsigned char)name[strspn(name, "_")]);
}

/* The text up to `closing`, which the cursor is left behind. */
static dn_cursor read_quoted(dn_cursor *cursor, char closing)
{
    dn_cursor inside = *cursor;
    while (!at_line_end(*cursor) && *cursor->at != closing)
        cursor->at += *cursor->at == '\\' && cursor->end - cursor->at > 1 ? 2 : 1;
    inside.end = cursor->at;
    if (!dn_cursor_take(cursor, (char[]){closing, '\0'}))
        dn_cursor_fail(cursor,
                       closing == '/' ? "a pattern is not closed" : "a string is not closed");
    return inside;
}

/* vLLM takes single quotes too. */
static bool read_string(dn_cursor *cursor, dn_cursor *inside)
{
    bool found = take(cursor, "\"") || take(cursor, "'");
    if (found)
        *inside = read_quoted(cursor, cursor->at[-1]);
    return found;
}

static dn_expr spell_string(dn_cursor inside)
{
    dn_graph *graph = inside.graph;
    dn_expr text = DN_EMPTY;
    while (inside.at < inside.end && dn_graph_ok(graph)) {
        /* A backslash that starts none of Lark's escapes stands for itself. */
        bool is_plain = *inside.at == '\\' && !strchr("nrtfxuU\\\"'", inside.at[1]);
        inside.at += is_plain;
        text = dn_then(graph, text, is_plain ? dn_symbol(graph, '\\') : dn_read_character(&inside));
    }
    return text;
}

static dn_expr read_string_or_range(dn_cursor *cursor, dn_cursor first)
{
    first.ignores_case = dn_cursor_take(cursor, "i");
    if (!take(cursor, ".."))
        return spell_string(first);
    dn_cursor last;
    if (read_string(cursor, &last)) {
        uint32_t least = dn_read_code_point(&first), most = dn_read_code_point(&last);
        if (first.at == first.end && last.at == last.end && least <= most)
            return dn_spell_range(cursor->graph, least, most, DN_AS_UTF8);
    }
    return dn_cursor_fail(cursor, "a range must ascend from one character to another");
}

/* A terminal with a lazy repetition ends as soon as it can. */
static dn_expr shortest_matches(dn_graph *graph, dn_expr strings)
{
    return dn_except(graph, strings,
                     dn_then(graph, strings, dn_any_characters(graph, 1, DN_UNBOUNDED)));
}

static dn_expr read_pattern(reader *in)
{
    dn_cursor *cursor = &in->cursor, inside = read_quoted(cursor, '/');
    for (; cursor->at < cursor->end && islower((unsigned char)*cursor->at); cursor->at++) {
        if (!strchr("isu", *cursor->at))
            return dn_cursor_fail(cursor, "only the flags i, s and u are supported");
        inside.ignores_case |= *cursor->at == 'i';
        inside.dot_takes_line_ends |= *cursor->at == 's';
    }
    bool is_lazy = false;
    dn_expr strings = dn_regex_within_text(inside, &is_lazy);
    in->is_lazy |= is_lazy;
    if (is_lazy && !in->in_terminal)
        strings = shortest_matches(cursor->graph, strings);
    return dn_spell(cursor->graph, strings, DN_AS_UTF8);
}

static dn_expr read_alternatives(reader *in);

static dn_expr read_group(reader *in, const char *closing)
{
    dn_cursor *cursor = &in->cursor;
    if (++cursor->depth > DN_MAX_NESTING)
        return dn_cursor_fail(cursor, "groups nest deeper than the limit of 128");
    dn_expr body = read_alternatives(in);
    cursor->depth--;
    return take(cursor, closing) ? body : dn_cursor_fail(cursor, "a group is not closed");
}

static dn_expr read_atom(reader *in)
{
    dn_cursor *cursor = &in->cursor, inside;
    dn_graph *graph = cursor->graph;
    dn_expr gap = in->in_terminal ? DN_EMPTY : in->gap;
    dn_rule_name name;
    if (take(cursor, "("))
        return read_group(in, ")");
    if (take(cursor, "["))
        return dn_optional(graph, read_group(in, "]"));
    if (take(cursor, "/"))
        return dn_then(graph, read_pattern(in), gap);
    if (read_string(cursor, &inside))
        return dn_then(graph, read_string_or_range(cursor, inside), gap);
    if (read_name(cursor, name))
        return dn_then(graph, dn_use_rule(&in->rules, name), is_terminal(name) ? gap : DN_EMPTY);
    return dn_cursor_fail(cursor, dn_cursor_sees(*cursor, "{")
                                      ? "templates are not supported"
                                      : "expected a string, a pattern, a group or a rule's name");
}

static dn_expr read_repeated(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    dn_expr atom = read_atom(in);
    if (!take(cursor, "~")) {
        dn_read_repetition(cursor, &atom);
        return atom;
    }
    uint32_t least = 0;
    bool counted = dn_read_rounds(cursor, &least);
    uint32_t most = least;
    if (!counted || (take(cursor, "..") && !dn_read_rounds(cursor, &most)))
        return dn_cursor_fail(cursor, "expected a count");
    return dn_checked_repeat(cursor, atom, least, most);
}

static bool ends_sequence(dn_cursor *cursor)
{
    skip_space(cursor);
    return at_line_end(*cursor) || *cursor->at == '|' || *cursor->at == ')' || *cursor->at == ']' ||
           dn_cursor_sees(*cursor, "->") || !dn_graph_ok(cursor->graph);
}

/* It may start a later line. */
static bool take_bar(dn_cursor *cursor)
{
    dn_cursor ahead = *cursor;
    skip_lines(&ahead);
    bool found = dn_cursor_take(&ahead, "|");
    *cursor = found ? ahead : *cursor;
    return found;
}

static dn_expr read_alternatives(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    dn_expr any = DN_NOTHING;
    do {
        dn_expr sequence = DN_EMPTY;
        while (!ends_sequence(cursor))
            sequence = dn_then(cursor->graph, sequence, read_repeated(in));
        dn_rule_name alias;
        if (take(cursor, "->") && !read_name(cursor, alias))
            dn_cursor_fail(cursor, "expected an alias");
        any = dn_either(cursor->graph, any, sequence);
    } while (take_bar(cursor));
    return any;
}

static dn_expr read_terminal(reader *in)
{
    in->in_terminal = true;
    in->is_lazy = false;
    dn_expr body = read_alternatives(in);
    in->in_terminal = false;
    if (!in->is_lazy)
        return body;
    dn_expr declared = dn_declare(in->cursor.graph);
    return dn_words_push(&in->lazy_terminals, declared) && dn_words_push(&in->lazy_terminals, body)
               ? declared
               : dn_graph_fail_memory(in->cursor.graph);
}

static void read_rule(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    dn_rule_name name;
    take(cursor, "!");
    take(cursor, "?");
    bool named = read_name(cursor, name);
    if (take(cursor, ".")) {
        take(cursor, "-");
        dn_read_rounds(cursor, &(uint32_t){0});
    }
    if (!named || !take(cursor, ":")) {
        dn_cursor_fail(cursor, dn_cursor_sees(*cursor, "{")
                                   ? "templates are not supported"
                                   : "expected a rule's name, and a colon (Lark) or ::= (EBNF),");
        return;
    }
    dn_define_rule(&in->rules, name, is_terminal(name) ? read_terminal(in) : read_alternatives(in));
    if (!in->first_rule && !is_terminal(name))
        in->first_rule = dn_use_rule(&in->rules, name);
}

static void import_terminal(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    dn_rule_name name;
    read_name(cursor, name);
    size_t i = 0;
    while (i < DN_COUNT(COMMON) && strcmp(COMMON[i].name, name) != 0)
        i++;
    if (i == DN_COUNT(COMMON)) {
        dn_graph_fail(cursor->graph, "common has no terminal \"%s\" to import", name);
    } else if (take(cursor, "->") && !read_name(cursor, name)) {
        dn_cursor_fail(cursor, "expected a name");
    } else {
        const char *pattern = COMMON[i].pattern;
        dn_expr strings = dn_regex(cursor->graph, pattern, strlen(pattern), false);
        dn_define_rule(&in->rules, name, dn_spell(cursor->graph, strings, DN_AS_UTF8));
    }
}

static void read_import(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    bool is_common = take(cursor, "common");
    if (is_common && take(cursor, ".")) {
        import_terminal(in);
    } else if (is_common && take(cursor, "(")) {
        do
            import_terminal(in);
        while (dn_graph_ok(cursor->graph) && take(cursor, ","));
        if (!take(cursor, ")"))
            dn_cursor_fail(cursor, "a list of names is not closed");
    } else {
        dn_cursor_fail(cursor, "only the terminals of common can be imported");
    }
}

static void read_statement(reader *in)
{
    dn_cursor *cursor = &in->cursor;
    if (take(cursor, "%import"))
        read_import(in);
    else if (take(cursor, "%ignore"))
        in->ignored = dn_either(cursor->graph, in->ignored, read_terminal(in));
    else if (dn_cursor_sees(*cursor, "%"))
        dn_cursor_fail(cursor, "only the directives %import and %ignore are supported");
    else
        read_rule(in);
    skip_blanks(cursor);
    if (!at_line_end(*cursor))
        dn_cursor_fail(cursor, "expected the line's end");
}

/* Now that the terminals which they use are defined. */
static void define_lazy_terminals(reader *in)
{
    dn_graph *graph = in->cursor.graph;
    const dn_expr *pairs = in->lazy_terminals.words;
    for (size_t i = 0; dn_graph_ok(graph) && i < in->lazy_terminals.count; i += 2)
        dn_define(graph, pairs[i], pairs[i + 1]);
    for (size_t i = 0; dn_graph_ok(graph) && i < in->lazy_terminals.count; i += 2)
        dn_define(graph, pairs[i], shortest_matches(graph, pairs[i + 1]));
    free(in->lazy_terminals.words);
}

dn_expr dn_lark(dn_cursor cursor)
{
    dn_graph *graph = cursor.graph;
    reader in = {cursor, {graph}, .gap = dn_declare(graph)};
    for (skip_lines(&in.cursor); dn_graph_ok(graph) && in.cursor.at < in.cursor.end;
         skip_lines(&in.cursor))
        read_statement(&in);
    bool has_start = dn_is_rule_defined(&in.rules, "start") || !in.first_rule;
    dn_expr root = has_start ? dn_use_rule(&in.rules, "start") : in.first_rule;
    dn_finish_rules(&in.rules);
    define_lazy_terminals(&in);
    dn_expr run = dn_repeat(graph, in.ignored, 0, DN_UNBOUNDED);
    /* A comment that is still open would swallow the next terminal. */
    dn_define(graph, in.gap, dn_optional(graph, dn_closed_to(graph, run, 'a')));
    return DN_IN_ORDER(graph, in.gap, root, run);
}
