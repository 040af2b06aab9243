/* From a chat to its prompt. */
#ifndef DUNLIN_TEXT_CHAT_PROMPT_H
#define DUNLIN_TEXT_CHAT_PROMPT_H

#include "text/chat/chat.h"
#include "text/tokenizer.h"

/* Renders the chat so that all that it says is in the prompt, reshaping it if need be, or fails
 * and names what the template leaves out. *prompt starts from {0}; free it also after a failure. */
dunlin_status dn_chat_render(dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error);

/* For a chat with images: replaces their placeholders in what dn_chat_render gave. */
dunlin_status dn_chat_expand_images(dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error);

/* Tokenises what dn_chat_render gave. *encoded is one allocation, to free(). */
dunlin_status dn_chat_encode(const dn_chat *chat, const dn_jinja_output *prompt,
                             const dn_tokenizer *tokenizer, bool add_special_tokens,
                             dunlin_prompt **encoded, dunlin_error *error);

#endif
