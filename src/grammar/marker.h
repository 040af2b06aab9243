/* Fixed texts that may hold special tokens, and the free text between them. */
#ifndef DUNLIN_GRAMMAR_MARKER_H
#define DUNLIN_GRAMMAR_MARKER_H

#include "grammar/graph.h"
#include "grammar/vocabulary.h"

/* A special token in the text may come as itself, or spelled out. */
dn_expr dn_marker(dn_graph *graph, const dn_vocabulary *vocabulary, const char *text,
                  size_t length);
/* Over characters: the texts that hold none of the strings `banned`. */
dn_expr dn_text_without(dn_graph *graph, dn_expr banned);

#endif
