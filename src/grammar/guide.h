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
/* Sets a bit for each token that may come next. It fails if a grammar is too ambiguous. */
dunlin_status dn_guide_mask(dn_guide *guide, dn_state state, uint64_t *mask, dunlin_error *error);

/* The same in pieces: a state, and how far the work on its mask has got. */
typedef struct {
    dn_state state;
    uint64_t *mask;
    enum { DN_MASK_DUE, DN_TOKEN_DUE, DN_IN_PLAIN, DN_IN_OTHERS, DN_MASK_READY } stage;
    int32_t token; /* that `state` is yet to take */
    dn_state root; /* of the walk under way */
    size_t node;   /* where that goes on */
    size_t work;
} dn_guide_cursor;

typedef enum {
    DN_IN_A_HURRY, /* about a millisecond, and perhaps no progress */
    DN_ONE_TURN,   /* a few, but at least one state */
    DN_TO_THE_END
} dn_patience;

static inline void dn_guide_cursor_push(dn_guide_cursor *cursor, int32_t token)
{
    *cursor = (dn_guide_cursor){cursor->state, cursor->mask, DN_TOKEN_DUE, token};
}

/* True once the mask is ready, or the guide has failed. */
bool dn_guide_work(dn_guide *guide, dn_guide_cursor *cursor, dn_patience patience);
dunlin_status dn_guide_status(const dn_guide *guide, dunlin_error *error);

#endif
