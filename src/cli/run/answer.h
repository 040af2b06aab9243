/* Streaming answers to stdout, for one prompt or as turns of a conversation. */
#ifndef DUNLIN_CLI_RUN_ANSWER_H
#define DUNLIN_CLI_RUN_ANSWER_H

#include "base/buffer.h"
#include "cli/flags/flags.h"

#include <stdatomic.h>

typedef struct {
    dunlin_model *model;
    const dn_arguments *arguments;
    const atomic_bool *stop; /* ends the answer when it turns true; may be NULL */
    json_object *chat;       /* what dunlin_submit_chat takes; NULL before the first turn */
    json_object *images;     /* borrowed; the next turn takes them out */
} dn_conversation;

/* Continues `prompt` without the chat template. */
dunlin_status dn_continue_text(const dn_conversation *conversation, const dn_buffer *prompt,
                               dunlin_error *error);
/* Answers the user's `message` and remembers both. A turn that fails, or is stopped before any
 * text, is forgotten. */
dunlin_status dn_take_turn(dn_conversation *conversation, const dn_buffer *message,
                           dunlin_error *error);
/* NULL if there is none. */
const char *dn_system_message(const dn_conversation *conversation);
/* Takes the place of --system, also before the turns so far. NULL removes it. */
dunlin_status dn_set_system_message(dn_conversation *conversation, const char *text,
                                    dunlin_error *error);
/* Forgets all turns. */
void dn_conversation_clear(dn_conversation *conversation);

/* Takes turns from the terminal until the user leaves. */
dunlin_status dn_chat(dunlin_model *model, const dn_arguments *arguments, json_object *images,
                      dunlin_error *error);

#endif
