/* Sets of strings, as regular expressions over characters, combined through finite automata. Each
 * result is DN_NOTHING exactly if its set is empty. */
#ifndef DUNLIN_GRAMMAR_AUTOMATON_H
#define DUNLIN_GRAMMAR_AUTOMATON_H

#include "grammar/spelling.h"

dn_expr dn_any_characters(dn_graph *graph, uint32_t least, uint32_t most);
dn_expr dn_both(dn_graph *graph, dn_expr first, dn_expr second);
dn_expr dn_except(dn_graph *graph, dn_expr first, dn_expr second);
/* The strings that leave the set when `character`, which is not NUL, is added. */
dn_expr dn_closed_to(dn_graph *graph, dn_expr strings, uint32_t character);
/* Over bytes, and without anchors. */
dn_expr dn_spell(dn_graph *graph, dn_expr characters, dn_spelling spelling);
/* The same for the strings of at most `longest` characters, at a cost that does not grow with it.
 */
dn_expr dn_spell_up_to(dn_graph *graph, dn_expr characters, uint32_t longest, dn_spelling spelling);

#endif
