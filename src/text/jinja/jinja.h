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

/* Appends the text for `variables`, an object; on failure it appends nothing. What the template
 * raises or trips over has the field "messages"; what Dunlin lacks has "chat_template". */
dunlin_status dn_jinja_render(const dn_jinja_template *compiled, json_object *variables,
                              uint64_t max_steps, dn_buffer *text, dunlin_error *error);

#endif
