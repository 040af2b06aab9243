/* Matching unfolds an expression until it starts with a symbol, so none may start with itself. */
#ifndef DUNLIN_GRAMMAR_LEFT_RECURSION_H
#define DUNLIN_GRAMMAR_LEFT_RECURSION_H

#include "grammar/graph.h"

/* Turns `a = start | a rest` into `a = start rest*`, also through other rules. It does not look
 * behind a part that may be empty. `leads_to_cycle` is 0 for each expression that needs no look. */
void dn_rewrite_left_recursion(dn_graph *graph, const uint8_t *leads_to_cycle);

#endif
