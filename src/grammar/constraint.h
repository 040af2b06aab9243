/* From a request's structured_outputs to an expression over bytes and special tokens. */
#ifndef DUNLIN_GRAMMAR_CONSTRAINT_H
#define DUNLIN_GRAMMAR_CONSTRAINT_H

#include "base/json.h"
#include "grammar/graph.h"
#include "grammar/vocabulary.h"

dn_expr dn_constraint(dn_graph *graph, const dn_vocabulary *vocabulary, json_object *constraint);

#endif
