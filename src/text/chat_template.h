/* A checkpoint's chat templates, rendered as transformers renders them. Loaded templates are
 * immutable, so any number of threads may render at once. */
#ifndef DUNLIN_TEXT_CHAT_TEMPLATE_H
#define DUNLIN_TEXT_CHAT_TEMPLATE_H

#include "base/buffer.h"
#include "base/json.h"
#include "text/chat/content_format.h"
#include "text/chat_images.h"
#include "text/tokenizer.h"

typedef struct dn_chat_template dn_chat_template;

/* Reads a template given as a file or as its text, into an empty buffer. Text without Jinja's
 * braces is taken for a path, so that a misspelt file is not a template. */
dunlin_status dn_read_chat_template(const char *given, dn_buffer *source, dunlin_error *error);

/* Reads the templates and special tokens in `folder`. `override` is a template, as above, to use in
 * their place, or NULL. A checkpoint whose template is missing or unreadable still loads, since it
 * can complete raw text: rendering then gives the error. A bad `override` fails here. */
dunlin_status dn_chat_template_load(const char *folder, const char *override,
                                    dn_chat_template **chat_template, dunlin_error *error);
void dn_chat_template_free(dn_chat_template *chat_template);

/* These two come before any render. `source`, which may be NULL, becomes the template of a
 * checkpoint that has none. */
dunlin_status dn_chat_template_fall_back(dn_chat_template *chat_template, const char *source,
                                         dunlin_error *error);
void dn_chat_template_set_content_format(dn_chat_template *chat_template, dn_content_format format);

/* The texts of all its templates, end to end. */
const char *dn_chat_template_sources(const dn_chat_template *chat_template);
/* Appends the member "chat_templates" of a JSON object, from name to text, and a comma. */
void dn_chat_template_describe(const dn_chat_template *chat_template, dn_buffer *out);

/* What dunlin_encode_chat and dunlin_render_chat give. docs/library.md has the keys of `chat`.
 * Without `sight`, images are refused. The text alone keeps their placeholders. */
dunlin_status dn_chat_to_tokens(const dn_chat_template *chat_template,
                                const dn_tokenizer *tokenizer, const dn_chat_sight *sight,
                                json_object *chat, dunlin_prompt **prompt, dunlin_error *error);
dunlin_status dn_chat_to_text(const dn_chat_template *chat_template, const dn_chat_sight *sight,
                              json_object *chat, dn_buffer *prompt, dunlin_error *error);
/* As dn_chat_to_text under "literal": appends what the template makes of the chat as it is. */
dunlin_status dn_chat_template_render(const dn_chat_template *chat_template, json_object *chat,
                                      dn_buffer *prompt, dunlin_error *error);

#endif
