/* Takes a chunk of an encoder's rows through all tasks from one attention to the next, while they
 * stay in cache. Scratch memory is for a chunk, however many rows a step has. */
#ifndef DUNLIN_EXECUTOR_CPU_ENCODER_CHUNKS_H
#define DUNLIN_EXECUTOR_CPU_ENCODER_CHUNKS_H

#include "executor/cpu/encoder/program.h"
#include "executor/cpu/workspace.h"

/* What all of a step's rows keep between tasks. */
typedef struct {
    dn_workspace work; /* only its step, stream, angles, page runs and attender */
    dn_layer_cache *caches;
    float *heads; /* a row's queries, and after attention its outputs */
    size_t heads_stride;
} dn_encoder_rows;

/* With a few rows, all threads share one chunk. With more, each takes its own, and none waits. */
typedef struct {
    struct dn_chunk_runner *shared, *by_thread;
} dn_chunk_runners;

void dn_chunk_runners_lay_out(dn_chunk_runners *runners, const dn_workspace *all_rows,
                              const dn_needs *needs, dn_arena *arena);
/* Of the rows that are left. */
size_t dn_chunk_count(const dn_encoder_rows *rows);
void dn_run_chunks(const dn_chunk_runners *runners, const dn_encoder_rows *rows, dn_range chunks,
                   const dn_encoder_task *tasks, size_t task_count);

#endif
