/* The pieces of a model that CUDA kernels are given as they are. Those are slow to compile, so they
 * include only this. */
#ifndef DUNLIN_MODEL_PIECES_H
#define DUNLIN_MODEL_PIECES_H

#include "base/numbers.h"

/* An index into the model's table. Entry 0 has no rows, and stands for none. */
typedef uint32_t dn_weight_id;

typedef struct {
    dn_weight_id matrix, bias;
} dn_linear;

typedef enum {
    DN_SILU,
    DN_GELU,
    DN_GELU_TANH,
    DN_GELU_QUICK,
    DN_RELU,
    DN_CLAMPED_SWIGLU
} dn_activation_kind;

typedef struct {
    dn_activation_kind kind;
    float limit; /* of DN_CLAMPED_SWIGLU */
} dn_activation;

typedef struct {
    size_t experts, chosen;
    size_t clusters, chosen_clusters; /* a config's n_group and topk_group; 1 and 1: none */
    size_t cluster_leaders;           /* a cluster's score is the sum of its best 1 or 2 */
    bool sigmoid, normalize;
    float scale;
} dn_routing;

#endif
