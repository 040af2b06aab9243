/* For loops and their `loop` variable. A pass takes no memory, so nested loops cost only steps. */
#include "text/jinja/interpreter.h"

enum { STEPS_PER_PASS = 2 };

struct dn_loop {
    const dn_jinja_node *statement;
    dn_scope *outer;
    dn_value source;
    size_t tried;        /* how many of `source` the loop's condition has seen */
    dn_scope test_scope; /* where that condition is evaluated */
    dn_value items;      /* those of `source` that are known to pass */
    size_t index;
    int64_t depth;
    dn_value last_change;
};

/* The condition is tested no earlier than need be, since the body may change what it reads. */
static bool has_item(dn_jinja *jinja, dn_loop *loop, size_t index)
{
    const dn_jinja_node *statement = loop->statement;
    while (index >= loop->items.length && loop->tried < loop->source.length) {
        dn_value item = dn_value_at(loop->source, loop->tried++);
        dn_scope_assign(jinja, &loop->test_scope, statement->target, item);
        if (dn_value_is_true(dn_jinja_evaluate(jinja, &loop->test_scope, statement->condition)))
            dn_list_push(jinja, &loop->items, item);
    }
    return index < loop->items.length;
}

static dn_flow run(dn_jinja *jinja, dn_scope *outer, const dn_jinja_node *statement,
                   dn_value iterable, int64_t depth)
{
    dn_value source = dn_value_iterate(jinja, iterable);
    dn_loop *loop = dn_jinja_allocate(jinja, 1, sizeof *loop);
    *loop = (dn_loop){.statement = statement,
                      .outer = outer,
                      .source = source,
                      .tried = statement->condition ? 0 : source.length,
                      .test_scope.outer = outer,
                      .items = statement->condition ? dn_list_empty() : source,
                      .depth = depth};
    dn_value variable = {.kind = VALUE_LOOP, .loop = loop};
    dn_scope *scope = dn_scope_new(jinja, outer);
    dn_flow flow = FLOW_NEXT;
    bool completed_a_pass = false;
    for (size_t i = 0; flow != FLOW_BREAK && has_item(jinja, loop, i); i++) {
        dn_jinja_spend(jinja, STEPS_PER_PASS);
        loop->index = i;
        dn_dict_clear(jinja, &scope->variables);
        dn_scope_assign(jinja, scope, statement->target, dn_value_at(loop->items, i));
        dn_dict_set(jinja, &scope->variables, dn_string_from("loop"), variable);
        flow = dn_jinja_execute(jinja, scope, statement->body);
        completed_a_pass |= flow == FLOW_NEXT;
    }
    /* Jinja also takes `else` when every pass ended in break or continue. */
    if (completed_a_pass || !statement->otherwise)
        return FLOW_NEXT;
    return dn_jinja_execute(jinja, dn_scope_new(jinja, outer), statement->otherwise);
}

dn_flow dn_loop_run(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *statement)
{
    return run(jinja, scope, statement, dn_jinja_evaluate(jinja, scope, statement->subject), 0);
}

dn_value dn_loop_recurse(dn_jinja *jinja, const dn_loop *loop, dn_jinja_arguments arguments)
{
    if (!(loop->statement->flags & NODE_RECURSIVE) || arguments.count != 1)
        dn_jinja_fail(jinja, "loop() needs a loop marked 'recursive', and one argument");
    size_t mark = jinja->output.length;
    run(jinja, loop->outer, loop->statement, arguments.pairs[0].value, loop->depth + 1);
    return dn_string_take(jinja, mark);
}

static int64_t count_items(dn_jinja *jinja, dn_loop *loop)
{
    has_item(jinja, loop, SIZE_MAX);
    return loop->items.length;
}

dn_value dn_loop_attribute(dn_jinja *jinja, dn_loop *loop, dn_value name)
{
    size_t index = loop->index;
    if (dn_string_is(name, "index0"))
        return dn_integer((int64_t)index);
    if (dn_string_is(name, "index"))
        return dn_integer((int64_t)index + 1);
    if (dn_string_is(name, "first"))
        return dn_boolean(index == 0);
    if (dn_string_is(name, "last"))
        return dn_boolean(!has_item(jinja, loop, index + 1));
    if (dn_string_is(name, "previtem") && index > 0)
        return dn_value_at(loop->items, index - 1);
    if (dn_string_is(name, "nextitem") && has_item(jinja, loop, index + 1))
        return dn_value_at(loop->items, index + 1);
    if (dn_string_is(name, "length"))
        return dn_integer(count_items(jinja, loop));
    if (dn_string_is(name, "revindex"))
        return dn_integer(count_items(jinja, loop) - (int64_t)index);
    if (dn_string_is(name, "revindex0"))
        return dn_integer(count_items(jinja, loop) - (int64_t)index - 1);
    if (dn_string_is(name, "depth0"))
        return dn_integer(loop->depth);
    if (dn_string_is(name, "depth"))
        return dn_integer(loop->depth + 1);
    return dn_undefined(name);
}

dn_value dn_loop_cycle(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (call->all.positional_count == 0)
        dn_jinja_fail(jinja, "loop.cycle needs something to cycle through");
    return call->all.pairs[call->self.loop->index % call->all.positional_count].value;
}

dn_value dn_loop_changed(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value values = dn_arguments_positional(jinja, call->all);
    bool changed = !dn_value_equals(jinja, call->self.loop->last_change, values);
    call->self.loop->last_change = values;
    return dn_boolean(changed);
}
