/* One model on a card: its shard, its weights, its part of the cache and its work space. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_DECODER_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_DECODER_H

#include "executor/cuda/attention/shape.h"
#include "executor/cuda/crossing/crossing.h"
#include "executor/cuda/delta/arguments.h"
#include "executor/cuda/forward/arguments.h"
#include "executor/cuda/indexer/indexer.h"
#include "executor/cuda/products/adapters/adapters.h"

/* Rows are padded to this many values, so that each starts at a multiple of 16 bytes. */
enum { DN_CUDA_ROW_UNIT = 8 };

typedef struct {
    size_t shape; /* among the decoder's */
    dn_page_place place;
    dn_cuda_cache cache;
    dn_cuda_index_shape index; /* if it chooses keys. Its own lie behind the latents */
    dn_cuda_delta_shape delta;
    size_t in_slot; /* its first float */
} dn_cuda_layer;

typedef struct dn_cuda_decoder dn_cuda_decoder;

struct dn_cuda_decoder {
    dn_model model; /* the rank's shard */
    dn_mesh mesh;
    dn_step_limits limits;
    dn_page_tables tables;
    size_t window_rows;
    dn_cuda_products *products;
    dn_cuda_context *cuda;         /* NULL until it is loaded */
    const dn_cuda_decoder *target; /* of a draft */
    const dn_features *reader;     /* of a target whose draft reads states */
    bool shares_experts;           /* with other replicas */

    dn_cuda_layer *layers; /* by their numbers in the whole model */
    dn_cuda_attention_shape *shapes;
    size_t shape_count;
    size_t place_count, place_bytes, page_bytes, token_bytes, work_bytes;
    size_t slot_floats;  /* 0: none of its layers is recurrent */
    size_t upload_bytes; /* the most of a step */

    /* The rest points to the device. */
    char *pages, *upload;
    float *slots;
    dn_cuda_rope ropes[DN_CUDA_ROPES];
    int32_t *id_T, *whole_id_T, *drawn, *token_V;
    float *stream_TD;
    float *embedded; /* a step's rows of dn_embedding_width, if they are not just the stream's */
    void *normed;    /* of an encoder: an operand, as wide as the stream */
    float *merged;   /* of a tower: its states */
    float *taps;     /* [token][tap][width] */
    float *joined;   /* of a draft that reads states: [token][2][width] */
    dn_cuda_states states;
    float *projected, *logits;
    size_t projected_stride, logit_stride;
    void *queries;
    dn_cuda_rows attended;
    float *attention_states, *attention_totals;
    uint32_t *arrivals;
    float *query_squares_T, *key_squares_T; /* of norms that span heads */
    float *index_score_TS;
    uint32_t *chosen_TS;

    dn_cuda_crossing *crossing; /* if ranks meet in its layers */
};

/* The decoder whose weights are the head. */
static inline const dn_cuda_decoder *dn_cuda_head_owner(const dn_cuda_decoder *decoder)
{
    return decoder->model.borrows_head ? decoder->target : decoder;
}

/* Whether it is a draft whose rows read states, and leave their own. */
static inline bool dn_cuda_feeds_back(const dn_cuda_decoder *decoder)
{
    return decoder->model.features.tap_count && !decoder->model.features.block_size;
}

/* If so, the host takes part in its layers, so a step cannot be a graph. */
static inline bool dn_cuda_meets_ranks(const dn_cuda_decoder *decoder)
{
    return decoder->mesh.slices > 1 || decoder->shares_experts;
}

static inline dn_cuda_rows dn_cuda_floats(float *at, size_t stride)
{
    return (dn_cuda_rows){at, stride, DN_F32};
}

#endif
