/* Finding the images' placeholders in a prompt, and putting the processor's text in their place. */
#ifndef DUNLIN_TEXT_CHAT_IMAGES_IN_PROMPT_H
#define DUNLIN_TEXT_CHAT_IMAGES_IN_PROMPT_H

#include "text/chat/chat.h"

/* Those that the template itself wrote. */
size_t dn_count_placeholders(const dn_chat *chat, const dn_jinja_output *prompt);

/* Fails once the prompt has more than `most_bytes`. */
dunlin_status dn_expand_placeholders(const dn_chat *chat, dn_jinja_output *prompt,
                                     dunlin_error *error);

#endif
