/* One replica's draws from a window of wanted rows, and their way to the requests' outputs.
 *
 * A choice's rows are each drawn just as in a step of its own. Rows behind guesses go in one set,
 * as if the guesses held, unless a mask needs the token before; then they take turns. */
#ifndef DUNLIN_ENGINE_DRAWS_H
#define DUNLIN_ENGINE_DRAWS_H

#include "engine/microbatch.h"
#include "engine/request/draw.h"

typedef struct {
    dn_draw *draws;
    dn_drawn *results;
    size_t count;
    bool has_unusual_scores;
    dn_edit_list edits;
} dn_draw_set;

dn_draw_set dn_draw_set_lay_out(size_t rows, size_t vocab, dn_arena *arena);
void dn_draw_set_free(dn_draw_set *set);

/* Makes the draws of the window's next turn, which are none after the last. With `one_by_one`, rows
 * behind guesses always take turns. */
void dn_draw_set_fill(dn_draw_set *set, dn_replica *replica, dn_microbatch *batch, dn_range window,
                      bool one_by_one);
/* Once it has its results. */
void dn_draw_set_accept(const dn_draw_set *set, dn_replica *replica, dn_microbatch *batch);

#endif
