/* A grammar as a graph of expressions. Its symbols are bytes, or while a string's rules are being
 * combined, characters. Builders do not return errors: the first stays in the graph, and from then
 * on they give DN_NOTHING. */
#ifndef DUNLIN_GRAMMAR_GRAPH_H
#define DUNLIN_GRAMMAR_GRAPH_H

#include "base/buffer.h"
#include "base/numbers.h"

typedef uint32_t dn_expr;

/* Every graph starts with these. The last matches nothing, and is a hint to masks that any plain
 * text may come where it stands. */
enum { DN_NOTHING, DN_EMPTY, DN_AT_START, DN_AT_END, DN_ANY_TEXT_HINT };

enum {
    DN_FIRST_TOKEN_SYMBOL = 256, /* among bytes, a special token is this plus its id */
    DN_LAST_CHARACTER = 0x10ffff,
    DN_UNBOUNDED = INT32_MAX
};

typedef enum { DN_CONSTANT, DN_RANGE, DN_SEQUENCE, DN_EITHER, DN_REPEAT, DN_COUNTED } dn_expr_kind;

typedef struct {
    uint8_t kind;
    bool is_barren; /* known to match nothing */
    dn_expr first, second;
    uint32_t least, most; /* symbols of a range, or rounds of a repetition */
} dn_node;

typedef struct {
    dn_node *nodes;
    size_t count, capacity;
    size_t work, work_limit;
    dn_expr json_character; /* any one; DN_NOTHING until it is needed */
    struct dn_spelled *spelled;
    dunlin_error failure;
} dn_graph;

void dn_graph_init(dn_graph *graph);
void dn_graph_free(dn_graph *graph);

static inline bool dn_graph_ok(const dn_graph *graph)
{
    return graph->failure.status == DUNLIN_OK;
}

dn_expr dn_graph_fail(dn_graph *graph, const char *format, ...) DN_PRINTF(2, 3);
dn_expr dn_graph_fail_memory(dn_graph *graph);
/* Counts steps towards the limit that keeps a refusal quick. False after any failure. */
bool dn_graph_spend(dn_graph *graph, size_t steps);

dn_expr dn_symbols(dn_graph *graph, uint32_t least, uint32_t most);
dn_expr dn_then(dn_graph *graph, dn_expr first, dn_expr second);
dn_expr dn_either(dn_graph *graph, dn_expr first, dn_expr second);
dn_expr dn_repeat(dn_graph *graph, dn_expr body, uint32_t least, uint32_t most);
/* Counts the steps that `steps` takes through dn_counted, each of which must end where `steps`
 * does. A step is taken only if at most `most_before` came before it. */
dn_expr dn_count_steps(dn_graph *graph, dn_expr steps);
dn_expr dn_counted(dn_graph *graph, dn_expr step, uint32_t most_before);
dn_expr dn_bytes(dn_graph *graph, const char *bytes, size_t length);
dn_expr dn_sequence_of(dn_graph *graph, const dn_expr *parts, size_t count);
#define DN_IN_ORDER(graph, ...)                                                                    \
    dn_sequence_of(graph, (dn_expr[]){__VA_ARGS__},                                                \
                   sizeof((dn_expr[]){__VA_ARGS__}) / sizeof(dn_expr))

static inline dn_expr dn_symbol(dn_graph *graph, uint32_t symbol)
{
    return dn_symbols(graph, symbol, symbol);
}

static inline dn_expr dn_optional(dn_graph *graph, dn_expr body)
{
    return dn_either(graph, body, DN_EMPTY);
}

/* An expression that can be used before it is defined, as recursion needs. */
dn_expr dn_declare(dn_graph *graph);
void dn_define(dn_graph *graph, dn_expr declared, dn_expr body);

/* Rewrites left recursion, and marks what is barren, so that matching never enters a dead end.
 * Fails if `root` is, or if an expression can still reach itself without reading a symbol. */
void dn_graph_finish(dn_graph *graph, dn_expr root);

#endif
