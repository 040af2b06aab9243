/* Writes a generation's reply, or its events, around what its route's format adds. */
#ifndef DUNLIN_SERVER_GENERATION_REPLY_H
#define DUNLIN_SERVER_GENERATION_REPLY_H

#include "server/generation/state.h"

/* Sets generation->head, and writes the events that open a stream. */
dunlin_status dn_reply_begin(dn_generation *generation, dn_buffer *out, dunlin_error *error);
/* Writes what the choice has collected as one event, and empties it. */
void dn_reply_write_event(dn_generation *generation, size_t choice_index, dn_buffer *out);
/* Writes the whole reply, or the events that close a stream. */
void dn_reply_end(dn_generation *generation, dn_buffer *out);

/* For formats: the members "prompt_token_ids" and "prompt_logprobs". */
void dn_reply_write_prompt_details(const dn_generation *generation, const dn_reply_prompt *prompt,
                                   dn_buffer *out);
/* For formats: the choice's text as a string, after the echo if none of it was written yet. */
void dn_reply_write_text(const dn_reply_prompt *prompt, const dn_reply_choice *choice,
                         dn_buffer *out);

#endif
