/* The entry points: compiling a template, asking about it, and rendering it. */
#include "text/jinja/interpreter.h"

#include <stdlib.h>

struct dn_jinja_template {
    dn_jinja_arena arena;
    dn_syntax syntax;
};

typedef struct {
    const char *source;
    size_t length;
    dn_syntax *syntax;
} compile_job;

static void compile(dn_jinja *jinja, void *argument)
{
    const compile_job *job = argument;
    if (job->length > DN_JINJA_MAX_SOURCE_BYTES)
        dn_jinja_fail(jinja, "the chat template is larger than the limit of %d bytes",
                      DN_JINJA_MAX_SOURCE_BYTES);
    *job->syntax = dn_jinja_parse(jinja, job->source, job->length);
}

dunlin_status dn_jinja_compile(const char *source, size_t length, dn_jinja_template **compiled,
                               dunlin_error *error)
{
    *compiled = NULL;
    dn_jinja_template *result = calloc(1, sizeof *result);
    if (!result)
        return dn_fail_memory(error);
    /* Parsing is linear in the source, whose size is the limit. */
    dn_jinja jinja = {.max_steps = UINT64_MAX, .field = "chat_template"};
    compile_job job = {source, length, &result->syntax};
    dunlin_status status = dn_jinja_guard(&jinja, compile, &job, error);
    dn_buffer_free(&jinja.output);
    result->arena = jinja.arena;
    if (status == DUNLIN_OK)
        *compiled = result;
    else
        dn_jinja_free(result);
    return status;
}

void dn_jinja_free(dn_jinja_template *compiled)
{
    if (compiled)
        dn_jinja_arena_free(&compiled->arena);
    free(compiled);
}

/* The name by which an expression gets its value, looking through filters, slices and fallbacks. */
static dn_value source_name(const dn_jinja_node *node)
{
    while (node->kind == NODE_FILTER || node->kind == NODE_SLICE ||
           node->kind == NODE_CONDITIONAL ||
           (node->kind == NODE_BINARY && node->operation == OPERATION_OR))
        node = node->subject;
    if (node->kind == NODE_NAME || node->kind == NODE_ATTRIBUTE)
        return node->value;
    const dn_jinja_node *key = node->kind == NODE_ITEM ? node->operand : NULL;
    if (node->kind == NODE_CALL && dn_string_is(node->subject->value, "get"))
        key = node->items;
    return key && key->kind == NODE_LITERAL ? key->value : dn_string_from("");
}

static bool is_among(dn_value name, const dn_value *names, size_t count)
{
    for (size_t i = 0; name.kind == VALUE_STRING && i < count; i++)
        if (name.length == names[i].length && memcmp(name.text, names[i].text, name.length) == 0)
            return true;
    return false;
}

bool dn_jinja_loops_over(const dn_jinja_template *compiled, const char *name)
{
    dn_value aliases[32];
    aliases[0] = dn_string_from(name);
    size_t count = 1;
    for (const dn_jinja_node *node = compiled->syntax.first_binding; node;
         node = node->next_binding) {
        if (!is_among(source_name(node->subject), aliases, count))
            continue;
        if (node->kind == NODE_FOR)
            return true;
        if (node->target->kind == NODE_NAME && count < DN_COUNT(aliases) &&
            !is_among(node->target->value, aliases, count))
            aliases[count++] = node->target->value;
    }
    return false;
}

typedef struct {
    const dn_jinja_node *body;
    const dn_jinja_input *input;
} render_job;

static void render(dn_jinja *jinja, void *argument)
{
    const render_job *job = argument;
    dn_scope *scope = dn_scope_new(jinja, NULL);
    const char *field = jinja->field;
    json_object_iter variable;
    json_object_object_foreachC(job->input->variables, variable)
    {
        jinja->field = variable.key;
        dn_dict_set(jinja, &scope->variables, dn_string_from(variable.key),
                    dn_value_from_json(jinja, job->input, variable.val, (dn_jinja_label){0}));
    }
    jinja->field = field;
    dn_jinja_execute(jinja, scope, job->body);
}

dunlin_status dn_jinja_render(const dn_jinja_template *compiled, const dn_jinja_input *input,
                              dn_jinja_output *output, dunlin_error *error)
{
    dn_jinja jinja = {.max_steps = input->max_steps, .field = "messages"};
    render_job job = {compiled->syntax.body, input};
    dunlin_status status = dn_jinja_guard(&jinja, render, &job, error);
    *output = (dn_jinja_output){jinja.output, .ran_out_of_steps = jinja.steps > jinja.max_steps};
    dn_origin_list *origins = &output->origins;
    if (status == DUNLIN_OK && jinja.origins.count) {
        origins->count = jinja.origins.count;
        if (dn_reserve(&origins->runs, &origins->capacity, origins->count, sizeof *origins->runs))
            memcpy(origins->runs, jinja.origins.runs, origins->count * sizeof *origins->runs);
        else
            status = dn_fail_memory(error);
    }
    dn_jinja_arena_free(&jinja.arena);
    if (status != DUNLIN_OK)
        dn_jinja_output_free(output);
    return status;
}

void dn_jinja_output_free(dn_jinja_output *output)
{
    dn_buffer_free(&output->text);
    free(output->origins.runs);
    output->origins = (dn_origin_list){0};
}
