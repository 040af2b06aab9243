/* Turns a chat, in its present shape, into a template's variables, labelled with their origins. */
#ifndef DUNLIN_TEXT_CHAT_VARIABLES_H
#define DUNLIN_TEXT_CHAT_VARIABLES_H

#include "text/chat/chat.h"
#include "text/tokenizer/tables.h"

/* Follows the final message's text under "continue_final_message", to show where the prompt ends.
 * Its space shows whether the template trims. */
#define DN_CHAT_END_MARK "CONTINUE_FINAL_MESSAGE_TAG "

typedef struct {
    json_object *values;
    dn_map labels; /* a value's address to its origin and 0, or to its first run and their count */
    dn_origin_list runs;
} dn_chat_variables;

/* Free *variables also after a failure. */
dunlin_status dn_chat_variables_build(const dn_chat *chat, dn_chat_variables *variables,
                                      dunlin_error *error);
void dn_chat_variables_free(dn_chat_variables *variables);

/* For dn_jinja_input, whose `labels` are the dn_chat_variables. */
void dn_chat_find_label(const void *variables, const json_object *value, dn_jinja_label *label);

#endif
