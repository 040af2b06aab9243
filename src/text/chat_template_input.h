/* Checks a chat, and turns it into the variables that transformers would give a template. */
#ifndef DUNLIN_TEXT_CHAT_TEMPLATE_INPUT_H
#define DUNLIN_TEXT_CHAT_TEMPLATE_INPUT_H

#include "base/json.h"

/* Follows the final message's text under "continue_final_message", to show where the prompt ends.
 * Its space shows whether the template trims. */
#define DN_CHAT_END_MARK "CONTINUE_FINAL_MESSAGE_TAG "

typedef struct {
    json_object *chat;
    json_object *special_tokens; /* names to strings; only read, since threads share it */
    bool keep_parts;             /* leave content that is a list of parts as it is */
    bool fill_gaps; /* give "" for missing content, and drop an empty list of tool calls */
} dn_chat_input;

typedef struct {
    json_object *values; /* release with json_object_put */
    size_t message_count;
    bool has_gaps;           /* whether `fill_gaps` makes a difference */
    json_object *final_text; /* the string within `values` that has the end mark, or NULL */
} dn_chat_variables;

dunlin_status dn_chat_variables_build(const dn_chat_input *input, dn_chat_variables *variables,
                                      dunlin_error *error);

#endif
