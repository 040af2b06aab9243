/* Filters, tests, methods and global functions. Each is a function and a row in a table. */
#ifndef DUNLIN_TEXT_JINJA_BUILTINS_H
#define DUNLIN_TEXT_JINJA_BUILTINS_H

#include "text/jinja/operators.h"

enum { DN_BUILTIN_MAX_PARAMETERS = 4 };

typedef struct {
    const dn_pair *pairs; /* the positional ones, whose keys are none, then the named ones */
    size_t count, positional_count;
} dn_jinja_arguments;

typedef struct {
    const char *name;
    int variant;
    dn_value self;                             /* what is filtered or tested, or has the method */
    dn_value given[DN_BUILTIN_MAX_PARAMETERS]; /* by parameter; none where left out */
    bool is_given[DN_BUILTIN_MAX_PARAMETERS];
    dn_jinja_arguments all;
} dn_jinja_call;

typedef dn_value dn_builtin_function(dn_jinja *jinja, const dn_jinja_call *call);

struct dn_builtin {
    const char *name;
    dn_builtin_function *function; /* NULL for what Jinja has and Dunlin lacks */
    const char *parameters;        /* such as "old new count?"; "*" takes anything */
    int variant;                   /* tells apart the rows that share a function */
    uint32_t receivers;            /* of a method: a bit for each kind of value that has it */
};

/* builtins.c */

const dn_builtin *dn_builtin_find(const dn_builtin *table, size_t count, dn_value name);
_Noreturn void dn_builtin_fail_unknown(dn_jinja *jinja, const char *category, dn_value name);
dn_value dn_builtin_call(dn_jinja *jinja, const dn_builtin *builtin, dn_value self,
                         dn_jinja_arguments arguments);
/* A parameter that must be an integer unless it is none. */
int64_t dn_call_integer(dn_jinja *jinja, const dn_jinja_call *call, size_t parameter,
                        int64_t fallback);
dn_value dn_call_string(dn_jinja *jinja, const dn_jinja_call *call, size_t parameter);
/* As a tuple, and as a dict. */
dn_value dn_arguments_positional(dn_jinja *jinja, dn_jinja_arguments arguments);
dn_value dn_arguments_named(dn_jinja *jinja, dn_jinja_arguments arguments);

/* Each gives NULL for an unknown name. */
const dn_builtin *dn_jinja_find_filter(dn_value name);
const dn_builtin *dn_jinja_find_sequence_filter(dn_value name);
const dn_builtin *dn_jinja_find_test(dn_value name);
const dn_builtin *dn_jinja_find_method(dn_value name);
const dn_builtin *dn_jinja_find_global(dn_value name);

static inline bool dn_method_applies(const dn_builtin *method, dn_value object)
{
    return method && (method->receivers >> object.kind & 1);
}

/* Whether the method would change its object, which the sandbox forbids. */
bool dn_method_mutates(const dn_builtin *method);

#endif
