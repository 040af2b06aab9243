/* A grammar's rules by name. Each may be used before it is defined. */
#ifndef DUNLIN_GRAMMAR_NOTATION_RULES_H
#define DUNLIN_GRAMMAR_NOTATION_RULES_H

#include "base/json.h"
#include "grammar/notation/notation.h"

typedef char dn_rule_name[128];

/* Start from {graph}. */
typedef struct {
    dn_graph *graph;
    json_object *exprs; /* by name: the expression, negative until it is defined */
} dn_rules;

/* Letters, digits and `others`. */
bool dn_read_rule_name(dn_cursor *cursor, const char *others, dn_rule_name name);
dn_expr dn_use_rule(dn_rules *rules, const char *name);
void dn_define_rule(dn_rules *rules, const char *name, dn_expr body);
bool dn_is_rule_defined(const dn_rules *rules, const char *name);
/* Fails for a rule that was only used, and frees the names. */
void dn_finish_rules(dn_rules *rules);

#endif
