/* Which tokens a constraint allows. One thread at a time may use a guide; a request's choices
 * share one, and each has a state in it. */
#ifndef DUNLIN_GRAMMAR_GUIDE_H
#define DUNLIN_GRAMMAR_GUIDE_H

#include "base/json.h"
#include "grammar/states.h"
#include "grammar/vocabulary.h"

typedef struct dn_guide dn_guide;

/* `constraint` is as docs/tools.md describes structured_outputs. Messages say only what is wrong
 * with it. */
dunlin_status dn_guide_create(const dn_vocabulary *vocabulary, json_object *constraint,
                              dn_guide **guide, dunlin_error *error);
void dn_guide_free(dn_guide *guide);

dn_state dn_guide_start(const dn_guide *guide);
/* DN_DEAD_STATE if the token is not allowed. */
dn_state dn_guide_advance(dn_guide *guide, dn_state state, int32_t token);
/* Whether the text may end here. */
bool dn_guide_accepts(const dn_guide *guide, dn_state state);
/* Sets a bit for each token that may come next. It fails if a grammar is so ambiguous that this
 * would hold up the other requests. */
dunlin_status dn_guide_mask(dn_guide *guide, dn_state state, uint64_t *mask, dunlin_error *error);

#endif
