/* Jinja as transformers configures it: sandboxed and immutable, with trim_blocks, lstrip_blocks
 * and loop controls. A compiled template never changes, so threads may share it. */
#ifndef DUNLIN_TEXT_JINJA_JINJA_H
#define DUNLIN_TEXT_JINJA_JINJA_H

#include "base/buffer.h"
#include "base/json.h"

enum {
    DN_JINJA_MAX_SOURCE_BYTES = 1 << 20,
    DN_JINJA_MAX_SYNTAX_DEPTH = 200,
    DN_JINJA_MAX_DEPTH = 2000, /* statements, expressions and values being visited at once */
    DN_JINJA_MAX_RANGE = 100000,
    DN_JINJA_MAX_OUTPUT_BYTES = 128 << 20,
    DN_JINJA_MAX_MEMORY_BYTES = 512 << 20,
    DN_JINJA_BYTES_PER_STEP = 16 /* of text searched, compared or copied */
};

typedef struct dn_jinja_template dn_jinja_template;

/* A failure names the line, and has the field "chat_template". */
dunlin_status dn_jinja_compile(const char *source, size_t length, dn_jinja_template **compiled,
                               dunlin_error *error);
void dn_jinja_free(dn_jinja_template *compiled);

/* Whether some loop runs over a member or a variable called `name`, or over an alias of one. */
bool dn_jinja_loops_over(const dn_jinja_template *compiled, const char *name);

/* An origin is a number that the caller gives to parts of the variables, and finds again on the
 * bytes that they became. */
enum { DN_FROM_TEMPLATE = 0 };

typedef struct {
    uint32_t start, end, origin;
} dn_origin_run;

/* In order, and without the template's own bytes. */
typedef struct {
    dn_origin_run *runs;
    size_t count, capacity;
} dn_origin_list;

/* One origin for all the strings and keys within a value, or else the runs of a string. */
typedef struct {
    uint32_t origin;
    const dn_origin_run *runs;
    size_t run_count;
} dn_jinja_label;

typedef struct {
    json_object *variables; /* an object */
    uint64_t max_steps;
    /* May replace *label, which `value` inherits from what holds it. NULL labels nothing. */
    void (*find_label)(const void *labels, const json_object *value, dn_jinja_label *label);
    const void *labels;
} dn_jinja_input;

typedef struct {
    dn_buffer text;
    dn_origin_list origins;
    bool ran_out_of_steps;
} dn_jinja_output;

/* On failure the output has no text. What the template raises or trips over has the field
 * "messages"; what Dunlin lacks has "chat_template". */
dunlin_status dn_jinja_render(const dn_jinja_template *compiled, const dn_jinja_input *input,
                              dn_jinja_output *output, dunlin_error *error);
void dn_jinja_output_free(dn_jinja_output *output);

#endif
