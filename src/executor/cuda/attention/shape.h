/* The sizes of a block's attention, and the kernels that suit them. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_SHAPE_H
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_SHAPE_H

#include "executor/cuda/attention/arguments.h"
#include "executor/cuda/driver/context.h"

typedef enum {
    DN_CUDA_NARROW,
    DN_CUDA_WIDE,
    DN_CUDA_GATHERED_NARROW,
    DN_CUDA_GATHERED_WIDE,
    DN_CUDA_FORMS
} dn_cuda_which_form;

typedef struct {
    const char *kernel; /* NULL: there is no such form */
    dn_cuda_grid grid;
    size_t rows, totals_bytes;
} dn_cuda_attention_form;

typedef struct {
    size_t heads, kv_heads, key_dims, value_dims;
    dn_cuda_window window;
    size_t chosen; /* by an indexer; 0: all keys */
    bool is_latent;
    dn_float_type cache_type;
    size_t row_dims;   /* of a query, and of a key or value in the cache */
    size_t head_bytes; /* in a page */
    size_t state_bytes;
    dn_cuda_attention_form forms[DN_CUDA_FORMS]; /* none: the plain kernel */
} dn_cuda_attention_shape;

/* Of a block that uses the cache. `operands` is what products are fed. */
dunlin_status dn_cuda_attention_shape_of(const dn_model *model, const dn_model_block *block,
                                         dn_float_type cache_type, dn_float_type operands,
                                         const dn_cuda_device *device,
                                         dn_cuda_attention_shape *shape, dunlin_error *error);
bool dn_cuda_same_shape(const dn_cuda_attention_shape *a, const dn_cuda_attention_shape *b);

static inline bool dn_cuda_attends_plainly(const dn_cuda_attention_shape *shape)
{
    return !shape->forms[DN_CUDA_NARROW].kernel;
}

static inline dn_float_type dn_cuda_query_type(const dn_cuda_attention_shape *shape)
{
    return dn_cuda_attends_plainly(shape) ? DN_F32 : DN_BF16;
}

/* What a token takes in the cache, without padding. */
size_t dn_cuda_token_bytes(const dn_cuda_attention_shape *shape);

#endif
