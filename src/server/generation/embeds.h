/* Prompts given as embeddings: base64 of one tensor that torch.save wrote. */
#ifndef DUNLIN_SERVER_GENERATION_EMBEDS_H
#define DUNLIN_SERVER_GENERATION_EMBEDS_H

#include "server/generation/generation.h"

/* Fills a prompt from one string of "prompt_embeds". *floats_left is the request's allowance, which
 * matters because a few bytes can describe a tensor that repeats them without end. */
dunlin_status dn_embeds_read(const dn_generation *generation, json_object *encoded,
                             dn_reply_prompt *prompt, size_t *floats_left, dunlin_error *error);

#endif
