/* Calling a macro: matching arguments to its parameters. */
#include "text/jinja/interpreter.h"

static bool has_parameter(dn_jinja *jinja, const dn_jinja_node *macro, dn_value name)
{
    for (const dn_jinja_node *parameter = macro->items; parameter; parameter = parameter->next)
        if (dn_value_equals(jinja, parameter->value, name))
            return true;
    return (macro->flags & NODE_USES_CALLER) && dn_string_is(name, "caller");
}

static void bind_positional(dn_jinja *jinja, dn_dict *variables, const dn_jinja_node *macro,
                            dn_jinja_arguments arguments)
{
    if (arguments.positional_count > macro->item_count && !(macro->flags & NODE_USES_VARARGS))
        dn_jinja_fail(jinja, "the macro '%.*s' takes at most %u arguments", DN_QUOTE(macro->value),
                      (unsigned)macro->item_count);
    dn_value surplus = dn_list_empty();
    const dn_jinja_node *parameter = macro->items;
    for (size_t i = 0; i < arguments.positional_count; i++) {
        if (parameter) {
            dn_dict_set(jinja, variables, parameter->value, arguments.pairs[i].value);
            parameter = parameter->next;
        } else {
            dn_list_push(jinja, &surplus, arguments.pairs[i].value);
        }
    }
    surplus.kind = VALUE_TUPLE;
    if ((macro->flags & NODE_USES_VARARGS) &&
        !has_parameter(jinja, macro, dn_string_from("varargs")))
        dn_dict_set(jinja, variables, dn_string_from("varargs"), surplus);
}

static void bind_named(dn_jinja *jinja, dn_dict *variables, const dn_jinja_node *macro,
                       dn_jinja_arguments arguments)
{
    dn_dict *surplus = NULL;
    if ((macro->flags & NODE_USES_KWARGS) &&
        !has_parameter(jinja, macro, dn_string_from("kwargs"))) {
        dn_value kwargs = dn_dict_new(jinja, 0);
        dn_dict_set(jinja, variables, dn_string_from("kwargs"), kwargs);
        surplus = kwargs.dict;
    }
    for (size_t i = arguments.positional_count; i < arguments.count; i++) {
        dn_value name = arguments.pairs[i].key;
        bool is_free = has_parameter(jinja, macro, name) && !dn_dict_find(jinja, variables, name);
        if (!is_free && !surplus)
            dn_jinja_fail(jinja, "the macro '%.*s' has no place for the argument '%.*s'",
                          DN_QUOTE(macro->value), DN_QUOTE(name));
        dn_dict_set(jinja, is_free ? variables : surplus, name, arguments.pairs[i].value);
    }
}

static void bind_defaults(dn_jinja *jinja, dn_scope *scope, const dn_jinja_node *macro)
{
    for (const dn_jinja_node *parameter = macro->items; parameter; parameter = parameter->next) {
        dn_jinja_spend(jinja, 1);
        if (dn_dict_find(jinja, &scope->variables, parameter->value))
            continue;
        dn_value value = parameter->subject ? dn_jinja_evaluate(jinja, scope, parameter->subject)
                                            : dn_undefined(parameter->value);
        dn_dict_set(jinja, &scope->variables, parameter->value, value);
    }
}

dn_value dn_macro_call(dn_jinja *jinja, dn_value macro, dn_jinja_arguments arguments)
{
    uint32_t line = jinja->line;
    dn_scope *scope = dn_scope_new(jinja, macro.closure);
    bind_positional(jinja, &scope->variables, macro.macro, arguments);
    bind_named(jinja, &scope->variables, macro.macro, arguments);
    bind_defaults(jinja, scope, macro.macro);
    dn_value text = dn_jinja_capture(jinja, scope, macro.macro->body);
    jinja->line = line;
    return text;
}
