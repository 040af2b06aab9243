/* An encoder as a flat list of tasks, so that a step can stop after any and go on later. */
#ifndef DUNLIN_EXECUTOR_CPU_ENCODER_PROGRAM_H
#define DUNLIN_EXECUTOR_CPU_ENCODER_PROGRAM_H

#include "model/model.h"

typedef enum {
    /* These treat each row by itself. */
    DN_EMBED_ROWS,
    DN_NORMALIZE_ROWS, /* in place */
    DN_PROJECT_HEADS,
    DN_ADD_HEADS,
    DN_ADD_MLP,

    DN_ATTEND_HEADS,
    DN_MERGE_ROWS,
    DN_KEEP_WANTED_ROWS
} dn_encoder_verb;

typedef struct {
    dn_encoder_verb verb;
    size_t index; /* of the layer or merger */
    const dn_model_block *block;
    dn_norm norm;         /* of the block's input */
    size_t multiply_adds; /* for each row, if it treats them by themselves */
} dn_encoder_task;

static inline bool dn_is_rowwise(const dn_encoder_task *task)
{
    return task->verb < DN_ATTEND_HEADS;
}

/* Returns how many there are. `tasks` may be NULL. */
size_t dn_list_encoder_tasks(const dn_model *model, dn_encoder_task *tasks);

#endif
