/* Turns a choice's options and history into a draw.
 *
 * A draw's noise depends only on (seed, choice, position, token). So it needs no state, and is the
 * same in any batch. */
#ifndef DUNLIN_ENGINE_REQUEST_DRAW_H
#define DUNLIN_ENGINE_REQUEST_DRAW_H

#include "engine/request/request.h"
#include "model/draw.h"

/* The edits of several draws, one after another. It grows, so draws can point into it only once the
 * last is made. */
typedef struct {
    dn_logit_edit *edits; /* to free() */
    size_t count, capacity;
    size_t vocab;
    uint32_t *edit_V; /* 1 more than a token's index among one draw's edits; 0 between calls */
} dn_edit_list;

/* Without masks, bans, biases and penalties. */
dn_draw dn_plain_draw(const dn_choice *choice, size_t position);
/* With them. `guesses` stand for the tokens from the choice's last up to `position`; a constrained
 * choice takes none, and its mask must be ready. False when out of memory. */
bool dn_choice_draw(const dn_choice *choice, size_t position, const int32_t *guesses,
                    dn_edit_list *list, dn_draw *draw);

#endif
