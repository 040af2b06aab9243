/* Turns a chat, in its present shape, into a template's variables, labelled with their origins. */
#ifndef DUNLIN_TEXT_CHAT_VARIABLES_H
#define DUNLIN_TEXT_CHAT_VARIABLES_H

#include "text/chat/builder.h"

/* Free *variables also after a failure. */
dunlin_status dn_chat_variables_build(const dn_chat *chat, dn_chat_variables *variables,
                                      dunlin_error *error);
void dn_chat_variables_free(dn_chat_variables *variables);

/* For dn_jinja_input, whose `labels` are the dn_chat_variables. */
void dn_chat_find_label(const void *variables, const json_object *value, dn_jinja_label *label);

#endif
