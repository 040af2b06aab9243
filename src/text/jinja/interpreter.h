/* Walks the syntax tree. */
#ifndef DUNLIN_TEXT_JINJA_INTERPRETER_H
#define DUNLIN_TEXT_JINJA_INTERPRETER_H

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

/* A loop's pass, a macro and a block each set variables in a scope of their own; `if` does not. */
struct dn_scope {
    dn_dict variables;
    dn_scope *outer;
};

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } dn_flow;

/* evaluate.c */
dn_value dn_jinja_evaluate(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *expression);

/* execute.c */
dn_scope *dn_scope_new(dn_jinja *jinja, dn_scope *outer);
void dn_scope_assign(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *target, dn_value value);
dn_flow dn_jinja_execute(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statements);
/* What the statements write, as a string. */
dn_value dn_jinja_capture(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statements);

/* macro.c */
dn_value dn_macro_call(dn_jinja *jinja, dn_value macro, dn_jinja_arguments arguments);

/* loop.c */
dn_flow dn_loop_run(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statement);
dn_value dn_loop_attribute(dn_jinja *jinja, dn_loop *loop, dn_value name);
/* `loop(items)` in a recursive loop. */
dn_value dn_loop_recurse(dn_jinja *jinja, const dn_loop *loop, dn_jinja_arguments arguments);
dn_builtin_function dn_loop_cycle, dn_loop_changed;

#endif
