/* XGrammar's structural tags, as vLLM takes them: a tree of formats, or the older list of
 * structures and triggers. */
#ifndef DUNLIN_GRAMMAR_STRUCTURAL_TAG_H
#define DUNLIN_GRAMMAR_STRUCTURAL_TAG_H

#include "base/json.h"
#include "grammar/marker.h"

/* `tag` is an object, or its text. */
dn_expr dn_structural_tag(dn_graph *graph, const dn_vocabulary *vocabulary, json_object *tag);

#endif
