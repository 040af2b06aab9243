/* The arguments of the kernels that start a step and move its rows.
 */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_ARGUMENTS_H

#include "executor/cuda/forward/row.h"

enum { DN_CUDA_ROW_THREADS = 256, DN_CUDA_ROPES = 3, DN_CUDA_ROPE_AXES = 3 };

/* The constants of model/step.h, for kernels. */
enum {
    DN_CUDA_EMBEDDED_TOKEN = -1,
    DN_CUDA_DRAWN_TOKEN = -2,
    DN_CUDA_NO_STATE = -1,
    DN_CUDA_TARGET_STATE = -2
};

typedef struct {
    const float *frequencies; /* [table][dims / 2] */
    const uint8_t *axes;      /* as in dn_rope */
    float *turns;             /* for each token: cosines, then sines */
    uint32_t dims;
    float amplitude;
    bool has_long_table;
} dn_cuda_rope;

/* Finds each token's angles, and its id. Outside the slice's tokens that is INT32_MAX. */
typedef struct {
    dn_cuda_batch batch;
    dn_cuda_rope ropes[DN_CUDA_ROPES];
    const uint32_t *coordinates_T3; /* if the RoPEs have axes */
    const int32_t *drawn;
    int32_t embedded_id;        /* stands for an embedded token in `whole_id_T` */
    int32_t *id_T, *whole_id_T; /* the second is the same on every slice */
    uint32_t first_id, ids;
    bool takes_embedded;
} dn_cuda_beginning;

/* Row t comes from pick[t] and goes to put[t]. Either may be NULL, for t. */
typedef struct {
    const uint32_t *count, *pick, *put;
    const float *from;
    float *to;
    uint32_t from_stride, to_stride, columns;
} dn_cuda_moving;

/* Stores or adds a part of the rows of the embedded tokens, and leaves the others alone. */
typedef struct {
    dn_cuda_batch batch;
    const float *from;
    float *to_TD;
    uint32_t from_stride, width;
    bool adds;
} dn_cuda_taking;

/* Of a block for each (DN_CUDA_CAPPED_LOGITS, row). Rows are whole quads. */
typedef struct {
    float *logits;
    uint32_t stride;
    float cap;
} dn_cuda_capping;

enum { DN_CUDA_CAPPED_LOGITS = 4 * DN_CUDA_ROW_THREADS };

/* Between rows and the target's states, which lie in the draft's pages. */
typedef struct {
    dn_cuda_batch batch;
    char *in_first_page;
    size_t page_bytes;
    dn_float_type type;
    uint32_t width;
    float *rows_TD;
    float *fed_back; /* [slot][width] */
} dn_cuda_states;

#endif
