/* Finding a builtin and matching arguments to its parameters. */
#include "text/jinja/builtins.h"

/* About what a call costs beside evaluating a node. */
enum { STEPS_PER_CALL = 4 };

const dn_builtin *dn_builtin_find(const dn_builtin *table, size_t count, dn_value name)
{
    for (size_t i = 0; name.kind == VALUE_STRING && name.length && i < count; i++)
        if (table[i].name[0] == name.text[0] && dn_string_is(name, table[i].name))
            return &table[i];
    return NULL;
}

void dn_builtin_fail_unknown(dn_jinja *jinja, const char *category, dn_value name)
{
    name = dn_value_to_string(jinja, name);
    dn_jinja_fail(jinja, "there is no %s named '%.*s'", category, DN_QUOTE(name));
}

static const dn_pair *find_argument(dn_jinja *jinja, dn_jinja_arguments arguments, size_t position,
                                    dn_value name)
{
    if (position < arguments.positional_count)
        return &arguments.pairs[position];
    for (size_t i = arguments.positional_count; i < arguments.count; i++)
        if (dn_value_equals(jinja, arguments.pairs[i].key, name))
            return &arguments.pairs[i];
    return NULL;
}

static void bind_parameters(dn_jinja *jinja, const char *parameters, dn_jinja_call *call)
{
    size_t bound = 0;
    const char *at = parameters;
    for (size_t i = 0; *at && i < DN_BUILTIN_MAX_PARAMETERS; i++) {
        dn_value name = dn_string(at, strcspn(at, "? "));
        at += name.length;
        const dn_pair *argument = find_argument(jinja, call->all, i, name);
        if (argument) {
            call->given[i] = argument->value;
            call->is_given[i] = true;
            bound++;
        } else if (*at != '?') {
            dn_jinja_fail(jinja, "%s needs the argument '%.*s'", call->name, DN_QUOTE(name));
        }
        at += strspn(at, "? ");
    }
    if (bound != call->all.count)
        dn_jinja_fail(jinja, "%s was given an argument that it does not take; it takes (%s)",
                      call->name, parameters);
}

dn_value dn_builtin_call(dn_jinja *jinja, const dn_builtin *builtin, dn_value self,
                         dn_jinja_arguments arguments)
{
    if (!builtin->function)
        dn_jinja_refuse(jinja, "'%s'", builtin->name);
    dn_jinja_call call = {
        .name = builtin->name, .variant = builtin->variant, .self = self, .all = arguments};
    if (builtin->parameters[0] != '*')
        bind_parameters(jinja, builtin->parameters, &call);
    dn_jinja_spend(jinja, STEPS_PER_CALL + arguments.count);
    dn_jinja_enter(jinja);
    dn_value result = builtin->function(jinja, &call);
    dn_jinja_leave(jinja);
    return result;
}

int64_t dn_call_integer(dn_jinja *jinja, const dn_jinja_call *call, size_t parameter,
                        int64_t fallback)
{
    dn_value value = call->given[parameter];
    return value.kind == VALUE_NONE ? fallback : dn_value_require_integer(jinja, value, call->name);
}

dn_value dn_call_string(dn_jinja *jinja, const dn_jinja_call *call, size_t parameter)
{
    return dn_value_require_string(jinja, call->given[parameter], call->name);
}

dn_value dn_arguments_positional(dn_jinja *jinja, dn_jinja_arguments arguments)
{
    dn_value *items, tuple = dn_list_allocate(jinja, arguments.positional_count, &items);
    for (size_t i = 0; i < tuple.length; i++)
        items[i] = arguments.pairs[i].value;
    tuple.kind = VALUE_TUPLE;
    return tuple;
}

dn_value dn_arguments_named(dn_jinja *jinja, dn_jinja_arguments arguments)
{
    dn_value named = dn_dict_new(jinja, arguments.count - arguments.positional_count);
    for (size_t i = arguments.positional_count; i < arguments.count; i++)
        dn_dict_set(jinja, named.dict, arguments.pairs[i].key, arguments.pairs[i].value);
    return named;
}
