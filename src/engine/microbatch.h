/* One replica's step, from its planning until its rows are drawn. */
#ifndef DUNLIN_ENGINE_MICROBATCH_H
#define DUNLIN_ENGINE_MICROBATCH_H

#include "engine/replica.h"

typedef enum {
    DN_AFTER_KNOWN_TOKEN,
    DN_AFTER_GUESS,   /* counts only once the choice has drawn that very token */
    DN_AFTER_STAND_IN /* counts only if the choice has gone on since */
} dn_row_kind;

/* A row of logits, which predicts the token at `position`. */
typedef struct {
    dn_choice *choice;
    size_t position;
    dn_row_kind kind;
    bool had_turn;
    dn_output *output; /* while it is being drawn */
} dn_wanted_row;

typedef struct {
    dn_step *step;
    dn_round round;
    dn_choice **awaited; /* beside the spans; NULL where nothing waits for the result */
    dn_wanted_row *rows; /* beside the wanted rows */
    size_t stream_rows;  /* of decoding sequences */
    bool has_guesses;
    double drafting_s, started_at;
} dn_microbatch;

dn_microbatch dn_microbatch_lay_out(dn_replica *replica, dn_step *step, dn_step_limits limits,
                                    dn_arena *arena);

/* Comes before filling a step. It fails only as the executor does. */
dunlin_status dn_microbatch_draft(dn_microbatch *batch, dn_replica *replica, size_t stages,
                                  dunlin_error *error);
/* In its place while the last draws of `before`, from wanted row `first` on, are under way: gives
 * their choices stand-ins. False if the step had better wait. dn_microbatch_drop_stand_ins must
 * follow either way, after any filling. */
bool dn_microbatch_look_ahead(dn_microbatch *batch, dn_replica *replica, dn_microbatch *before,
                              size_t first);
void dn_microbatch_drop_stand_ins(const dn_microbatch *before, size_t first);
/* The step may be empty. If it is not, it must be launched before the next is filled. */
void dn_microbatch_fill(dn_microbatch *batch, dn_replica *replica, size_t mixed_tokens);

/* After its last draw. */
void dn_microbatch_settle(dn_microbatch *batch, dn_replica *replica);
/* In its place after a failure. It does nothing to a batch that was settled or never filled. */
void dn_microbatch_abandon(dn_microbatch *batch);

#endif
