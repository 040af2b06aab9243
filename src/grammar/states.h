/* The states of a match, made as they are reached.
 *
 * A *path* is what remains to be matched: an expression, the rounds it has done, and the path after
 * it. A state is the set of paths that start with a range of symbols. Both are numbered, so equal
 * states are one, and whatever is learnt about a state can be kept. */
#ifndef DUNLIN_GRAMMAR_STATES_H
#define DUNLIN_GRAMMAR_STATES_H

#include "grammar/graph.h"
#include "grammar/table.h"

typedef uint32_t dn_state;
enum { DN_DEAD_STATE };
#define DN_UNKNOWN_STATE UINT32_MAX

typedef struct {
    dn_graph *graph; /* which takes any failure; every state is then the dead one */
    dn_table paths, states;
    dn_words pending, ended, found;
    dn_words seen; /* for each path, the last visit to it */
    uint32_t visit;
    size_t give_up_at; /* past this much of the graph's work, a state comes out as unknown */
} dn_states;

typedef struct {
    bool accepts;
    /* How many plain characters may follow, whichever they are, inside a JSON string or a hint. */
    uint32_t free_text;
} dn_state_facts;

void dn_states_init(dn_states *states, dn_graph *graph);
void dn_states_free(dn_states *states);

dn_state dn_state_first(dn_states *states, dn_expr root);
/* Narrows *least and *most to the symbols around `symbol` that lead to the same state. */
dn_state dn_state_after(dn_states *states, dn_state state, uint32_t symbol, uint32_t *least,
                        uint32_t *most);
size_t dn_state_paths(const dn_states *states, dn_state state);
dn_state_facts dn_state_facts_of(const dn_states *states, dn_state state);
/* Without the paths that read a character of a JSON string's free text. */
dn_state dn_state_without_free_text(dn_states *states, dn_state state);
/* The range that the state's `index`th path starts with, or NULL past the last. */
const dn_node *dn_state_range(const dn_states *states, dn_state state, size_t index);

#endif
