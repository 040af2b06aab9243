/* The loop of encoders and towers, which can pause. It allocates nothing after its layout. */
#ifndef DUNLIN_EXECUTOR_CPU_ENCODER_ENCODER_H
#define DUNLIN_EXECUTOR_CPU_ENCODER_ENCODER_H

#include "executor/cpu/attention/cache_plan.h"
#include "executor/cpu/encoder/chunks.h"
#include "executor/cpu/encoder/mergers.h"

typedef struct {
    dn_encoder_rows rows;
    dn_chunk_runners runners;
    dn_mergers mergers;
    dn_encoder_task *tasks;
    size_t task_count;

    /* How far the step is: tasks, and then chunks, items of attention or states of the next. */
    size_t done_tasks, done_items;
    dn_attention_items attention;
} dn_encoder;

/* `model` need not be loaded, and `pages` may be NULL, while the arena only measures. */
void dn_encoder_lay_out(dn_encoder *encoder, const dn_packed_model *model, dn_step_limits limits,
                        const dn_cache_plan *cache, char *pages, dn_arena *arena);

void dn_encoder_begin(dn_encoder *encoder, const dn_step *step);
/* Goes on for about `seconds`, which may be infinite, and says whether the step is done. */
bool dn_encoder_advance(dn_encoder *encoder, double seconds);
/* Runs the rest of the step first. */
void dn_encoder_read_states(dn_encoder *encoder, float *states);

#endif
