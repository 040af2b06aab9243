/* The values of expressions. */
#include "text/jinja/interpreter.h"

/* Calls with no more arguments than this take no memory from the arena. */
enum { ARGUMENTS_ON_STACK = 3 };

static dn_value look_up(dn_jinja *jinja, const dn_scope *scope, dn_value name)
{
    for (; scope; scope = scope->outer) {
        const dn_value *value = dn_dict_find(jinja, &scope->variables, name);
        if (value)
            return *value;
        dn_jinja_spend(jinja, 1);
    }
    const dn_builtin *global = dn_jinja_find_global(name);
    return global ? (dn_value){.kind = VALUE_BUILTIN, .builtin = global} : dn_undefined(name);
}

static dn_value evaluate_sequence(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    dn_value *items, sequence = dn_list_allocate(jinja, node->item_count, &items);
    for (const dn_jinja_node *item = node->items; item; item = item->next)
        *items++ = dn_jinja_evaluate(jinja, scope, item);
    sequence.kind = node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE;
    return sequence;
}

static dn_value evaluate_dict(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    dn_value result = dn_dict_new(jinja, node->item_count / 2);
    for (const dn_jinja_node *item = node->items; item; item = item->next->next) {
        dn_value key = dn_jinja_evaluate(jinja, scope, item);
        dn_dict_set(jinja, result.dict, key, dn_jinja_evaluate(jinja, scope, item->next));
    }
    return result;
}

static dn_jinja_arguments evaluate_arguments(dn_jinja *jinja, dn_scope *scope,
                                             const dn_jinja_node *call,
                                             dn_pair on_stack[ARGUMENTS_ON_STACK])
{
    dn_pair *pairs = call->item_count <= ARGUMENTS_ON_STACK
                         ? on_stack
                         : dn_jinja_allocate(jinja, call->item_count, sizeof *pairs);
    dn_jinja_arguments arguments = {.pairs = pairs};
    for (const dn_jinja_node *item = call->items; item; item = item->next) {
        bool named = item->kind == NODE_KEYWORD;
        dn_value value = dn_jinja_evaluate(jinja, scope, named ? item->subject : item);
        pairs[arguments.count++] = (dn_pair){named ? item->value : dn_none(), value};
        arguments.positional_count += !named;
    }
    jinja->line = call->line;
    return arguments;
}

static dn_value call_builtin(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *call,
                             const dn_builtin *builtin, dn_value self)
{
    dn_pair on_stack[ARGUMENTS_ON_STACK];
    return dn_builtin_call(jinja, builtin, self, evaluate_arguments(jinja, scope, call, on_stack));
}

static dn_value call_value(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *call,
                           dn_value callee)
{
    if (callee.kind == VALUE_BUILTIN)
        return call_builtin(jinja, scope, call, callee.builtin,
                            callee.self ? *callee.self : dn_none());
    if (callee.kind != VALUE_MACRO && callee.kind != VALUE_LOOP)
        dn_value_reject(jinja, callee, "a call", "a macro or a function");
    dn_pair on_stack[ARGUMENTS_ON_STACK];
    dn_jinja_arguments arguments = evaluate_arguments(jinja, scope, call, on_stack);
    return callee.kind == VALUE_MACRO ? dn_macro_call(jinja, callee, arguments)
                                      : dn_loop_recurse(jinja, callee.loop, arguments);
}

static dn_value pop(dn_jinja *jinja, dn_value *list, int64_t index)
{
    int64_t at = index < 0 ? index + list->length : index;
    if (at < 0 || at >= list->length)
        dn_jinja_fail(jinja, "pop's index is outside the list");
    dn_value item = list->items[at];
    dn_value before = dn_value_slice(jinja, *list, dn_none(), dn_integer(at), dn_none());
    dn_value after = dn_value_slice(jinja, *list, dn_integer(at + 1), dn_none(), dn_none());
    *list = at == 0 ? after : dn_value_concatenate(jinja, before, after);
    return item;
}

/* Kimi's template keeps a queue in a namespace, with ns.ids.append(id) and ns.ids.pop(0). The
 * namespace gets a new list, so that lists themselves still never change. Inlined, it would
 * enlarge every frame of a deep recursion. */
static __attribute__((noinline)) bool changes_member(dn_jinja *jinja, dn_scope *scope,
                                                     const dn_jinja_node *call, dn_value *result)
{
    const dn_jinja_node *member = call->subject->subject;
    bool appends = dn_string_is(call->subject->value, "append") && call->item_count == 1;
    bool pops = dn_string_is(call->subject->value, "pop") && call->item_count <= 1;
    if (!(appends || pops) || member->kind != NODE_ATTRIBUTE ||
        member->subject->kind != NODE_NAME || (call->items && call->items->kind == NODE_KEYWORD))
        return false;
    dn_value owner = look_up(jinja, scope, member->subject->value);
    if (owner.kind != VALUE_NAMESPACE)
        return false;
    dn_value argument = call->items ? dn_jinja_evaluate(jinja, scope, call->items) : dn_integer(-1);
    dn_value *list = dn_dict_find(jinja, owner.dict, member->value);
    if (!list || list->kind != VALUE_LIST)
        return false;
    *result = pops ? pop(jinja, list, dn_value_require_integer(jinja, argument, "pop")) : dn_none();
    if (appends)
        dn_list_push(jinja, list, argument);
    return true;
}

static dn_value evaluate_call(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *call)
{
    const dn_jinja_node *callee = call->subject;
    if (callee->kind != NODE_ATTRIBUTE)
        return call_value(jinja, scope, call, dn_jinja_evaluate(jinja, scope, callee));
    /* A method that is called at once need not be bound, which would take memory. */
    dn_value object = dn_jinja_evaluate(jinja, scope, callee->subject);
    const dn_builtin *method = callee->builtin;
    if (dn_method_applies(method, object) && !dn_method_mutates(method))
        return call_builtin(jinja, scope, call, method, object);
    dn_value member = dn_value_attribute(jinja, object, callee->value, method);
    if (object.kind == VALUE_LIST && changes_member(jinja, scope, call, &member))
        return member;
    if (member.kind == VALUE_UNDEFINED && member.flavor != FLAVOR_MUTATOR)
        dn_jinja_fail(jinja, "%s has no method '%.*s'", dn_value_type_name(object),
                      DN_QUOTE(callee->value));
    return call_value(jinja, scope, call, member);
}

static dn_value evaluate_slice(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *start,
                               dn_value object)
{
    dn_value first = dn_jinja_evaluate(jinja, scope, start);
    dn_value stop = dn_jinja_evaluate(jinja, scope, start->next);
    dn_value step = dn_jinja_evaluate(jinja, scope, start->next->next);
    return dn_value_slice(jinja, object, first, stop, step);
}

static dn_value evaluate_binary(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node,
                                dn_value left)
{
    bool is_logical = node->operation == OPERATION_AND || node->operation == OPERATION_OR;
    if (is_logical && dn_value_is_true(left) == (node->operation == OPERATION_OR))
        return left;
    dn_value right = dn_jinja_evaluate(jinja, scope, node->operand);
    jinja->line = node->line;
    return is_logical ? right : dn_value_compute(jinja, node->operation, left, right);
}

static bool evaluate_comparisons(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *comparison,
                                 dn_value left)
{
    for (; comparison; comparison = comparison->next) {
        dn_value right = dn_jinja_evaluate(jinja, scope, comparison->operand);
        if (!dn_value_compare(jinja, comparison->operation, left, right))
            return false;
        left = right;
    }
    return true;
}

static dn_value evaluate_conditional(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    bool holds = dn_value_is_true(dn_jinja_evaluate(jinja, scope, node->condition));
    const dn_jinja_node *chosen = holds ? node->subject : node->otherwise;
    return chosen ? dn_jinja_evaluate(jinja, scope, chosen)
                  : dn_undefined(dn_string_from("an 'if' without 'else'"));
}

/* The kinds that start from the value of their subject. */
static dn_value apply(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    dn_value subject = dn_jinja_evaluate(jinja, scope, node->subject);
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return dn_value_attribute(jinja, subject, node->value, node->builtin);
    case NODE_ITEM:
        return dn_value_item(jinja, subject, dn_jinja_evaluate(jinja, scope, node->operand));
    case NODE_SLICE:
        return evaluate_slice(jinja, scope, node->items, subject);
    case NODE_NOT:
        return dn_boolean(!dn_value_is_true(subject));
    case NODE_SIGN:
        return dn_value_sign(jinja, node->operation, subject);
    case NODE_BINARY:
        return evaluate_binary(jinja, scope, node, subject);
    case NODE_COMPARISON:
        return dn_boolean(evaluate_comparisons(jinja, scope, node->items, subject));
    default:
        if (!node->builtin)
            dn_builtin_fail_unknown(jinja, node->kind == NODE_FILTER ? "filter" : "test",
                                    node->value);
        return call_builtin(jinja, scope, node, node->builtin, subject);
    }
}

static dn_value evaluate(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *node)
{
    switch (node->kind) {
    case NODE_LITERAL:
        return node->value;
    case NODE_NAME:
        return look_up(jinja, scope, node->value);
    case NODE_LIST:
    case NODE_TUPLE:
        return evaluate_sequence(jinja, scope, node);
    case NODE_DICT:
        return evaluate_dict(jinja, scope, node);
    case NODE_CALL:
        return evaluate_call(jinja, scope, node);
    case NODE_CONDITIONAL:
        return evaluate_conditional(jinja, scope, node);
    case NODE_CAPTURE:
        return dn_jinja_capture(jinja, dn_scope_new(jinja, scope), node->body);
    case NODE_MACRO:
        return (dn_value){.kind = VALUE_MACRO, .macro = node, .closure = scope};
    default:
        return apply(jinja, scope, node);
    }
}

dn_value dn_jinja_evaluate(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *expression)
{
    jinja->line = expression->line;
    dn_jinja_enter(jinja);
    dn_value value = evaluate(jinja, scope, expression);
    dn_jinja_leave(jinja);
    return value;
}
