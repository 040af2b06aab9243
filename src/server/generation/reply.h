/* Writes a reply that is a list of choices, or its events, around what its route's style adds. */
#ifndef DUNLIN_SERVER_GENERATION_REPLY_H
#define DUNLIN_SERVER_GENERATION_REPLY_H

#include "server/generation/state.h"

/* Members are written with a comma before each. */
struct dn_choice_style {
    const char *id_prefix, *object, *chunk_object;
    /* The members that are particular to the route: of a choice, and optionally of a choice's first
     * event, and of the reply or that first event. */
    void (*write_choice)(const dn_generation *, const dn_reply_prompt *, const dn_reply_choice *,
                         dn_buffer *);
    void (*write_opening)(const dn_generation *, dn_buffer *);
    void (*write_extras)(const dn_generation *, dn_buffer *);
    /* Where a reply can have calls. */
    void (*write_call)(const dn_generation *, size_t choice_index, size_t call_index,
                       const dunlin_tool_call *, dn_buffer *);
};

/* The calls of such a dn_reply_format. */
void dn_reply_begin(dn_generation *generation, dn_buffer *out);
void dn_reply_take(dn_generation *generation, size_t choice_index, const dunlin_piece *piece,
                   dn_buffer *out);
void dn_reply_end(dn_generation *generation, dn_buffer *out);

/* For styles: the members "prompt_token_ids" and "prompt_logprobs". */
void dn_reply_write_prompt_details(const dn_generation *generation, const dn_reply_prompt *prompt,
                                   dn_buffer *out);
/* For styles: the choice's text as a string, after the echo if none of it was written yet. */
void dn_reply_write_text(const dn_reply_prompt *prompt, const dn_reply_choice *choice,
                         dn_buffer *out);

#endif
