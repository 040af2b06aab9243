/* Running statements and assigning to variables. */
#include "text/jinja/interpreter.h"

dn_scope *dn_scope_new(dn_jinja *jinja, dn_scope *outer)
{
    dn_scope *scope = dn_jinja_allocate(jinja, 1, sizeof *scope);
    *scope = (dn_scope){.outer = outer};
    return scope;
}

static void unpack(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *targets, dn_value value)
{
    dn_value items = dn_value_iterate(jinja, value);
    if (items.length != targets->item_count)
        dn_jinja_fail(jinja, "cannot unpack %u values into %u variables", (unsigned)items.length,
                      (unsigned)targets->item_count);
    size_t i = 0;
    for (const dn_jinja_node *target = targets->items; target; target = target->next)
        dn_scope_assign(jinja, scope, target, dn_value_at(items, i++));
}

void dn_scope_assign(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *target, dn_value value)
{
    dn_jinja_enter(jinja);
    if (target->kind == NODE_NAME) {
        dn_dict_set(jinja, &scope->variables, target->value, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(jinja, scope, target, value);
    } else {
        dn_value object = dn_jinja_evaluate(jinja, scope, target->subject);
        if (object.kind != VALUE_NAMESPACE)
            dn_value_reject(jinja, object, "setting an attribute", "a namespace");
        dn_dict_set(jinja, object.dict, target->value, value);
    }
    dn_jinja_leave(jinja);
}

/* A chain of elif is walked, so that its length does not count as depth. */
static const dn_jinja_node *choose_branch(dn_jinja *jinja, dn_scope *scope,
                                          const dn_jinja_node *node)
{
    do {
        if (dn_value_is_true(dn_jinja_evaluate(jinja, scope, node->condition)))
            return node->body;
        node = node->otherwise;
    } while (node && node->kind == NODE_IF && !node->next);
    return node;
}

static dn_flow execute_with(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    dn_scope *inner = dn_scope_new(jinja, scope);
    for (const dn_jinja_node *item = node->items; item; item = item->next)
        dn_scope_assign(jinja, inner, item->target, dn_jinja_evaluate(jinja, scope, item->subject));
    return dn_jinja_execute(jinja, inner, node->body);
}

static dn_flow execute_one(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    switch (node->kind) {
    case NODE_OUTPUT:
        dn_value_write(jinja, dn_jinja_evaluate(jinja, scope, node->subject));
        return FLOW_NEXT;
    case NODE_SET:
        dn_scope_assign(jinja, scope, node->target, dn_jinja_evaluate(jinja, scope, node->subject));
        return FLOW_NEXT;
    case NODE_IF:
        return dn_jinja_execute(jinja, scope, choose_branch(jinja, scope, node));
    case NODE_FOR:
        return dn_loop_run(jinja, scope, node);
    case NODE_WITH:
        return execute_with(jinja, scope, node);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

dn_flow dn_jinja_execute(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statements)
{
    dn_flow flow = FLOW_NEXT;
    dn_jinja_enter(jinja);
    for (const dn_jinja_node *node = statements; node && flow == FLOW_NEXT; node = node->next)
        flow = execute_one(jinja, scope, node);
    dn_jinja_leave(jinja);
    return flow;
}

dn_value dn_jinja_capture(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statements)
{
    size_t mark = jinja->output.length;
    dn_jinja_execute(jinja, scope, statements);
    return dn_string_take(jinja, mark);
}
