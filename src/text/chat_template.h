/* A checkpoint's chat templates, rendered as transformers renders them. Loaded templates are
 * immutable, so any number of threads may render at once. */
#ifndef DUNLIN_TEXT_CHAT_TEMPLATE_H
#define DUNLIN_TEXT_CHAT_TEMPLATE_H

#include "base/buffer.h"
#include "base/json.h"

typedef struct dn_chat_template dn_chat_template;

/* Reads the templates and special tokens in `folder`. `override` is a template's text to use in
 * their place, or NULL. A checkpoint whose template is missing or unreadable still loads, since it
 * can complete raw text: rendering then gives the error. A bad `override` fails here. */
dunlin_status dn_chat_template_load(const char *folder, const char *override,
                                    dn_chat_template **chat_template, dunlin_error *error);
void dn_chat_template_free(dn_chat_template *chat_template);

/* The texts of all its templates, end to end. */
const char *dn_chat_template_sources(const dn_chat_template *chat_template);

/* Appends the prompt for `chat`, an object with "messages" and optionally "tools", "documents",
 * "add_generation_prompt" (default true, or false under "continue_final_message"),
 * "continue_final_message", "chat_template_kwargs", and "chat_template" (a template's text, for
 * this call only). Content given as a list of text parts is joined with newlines, as vLLM does,
 * unless the template itself loops over the parts. */
dunlin_status dn_chat_template_render(const dn_chat_template *chat_template, json_object *chat,
                                      dn_buffer *prompt, dunlin_error *error);

#endif
