/* Gives a completion request's prompts to the model, and takes their outputs into its reply. */
#ifndef DUNLIN_SERVER_GENERATION_GENERATION_H
#define DUNLIN_SERVER_GENERATION_GENERATION_H

#include "server/generation/state.h"

/* Sets call->generation, with empty prompts for the route to fill. */
dunlin_status dn_generation_new(dn_call *call, const dn_reply_format *format,
                                const dn_reply_options *options, size_t prompt_count,
                                dunlin_error *error);
/* Cancels what still runs, and counts its choices under `ending`. */
void dn_generation_free(dn_generation *generation, dn_ending ending);

/* Fills a prompt from text. `key` names the field in messages. */
dunlin_status dn_generation_tokenize(const dn_generation *generation, dn_reply_prompt *prompt,
                                     const char *text, size_t length, bool add_special_tokens,
                                     const char *key, dunlin_error *error);
/* Gives the prompts to the model, and writes a stream's opening events. */
dunlin_status dn_generation_submit(dn_call *call, dunlin_error *error);
/* As dn_call_advance. The reply is complete when `unfinished` is 0. */
dunlin_status dn_generation_advance(dn_generation *generation, size_t prompt_index, dn_buffer *out,
                                    dunlin_error *error);

#endif
