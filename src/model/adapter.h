/* A LoRA adapter as data. A span that names its slot gets W x + up (down x) from each product that
 * it changes, before any activation. `down` takes x unrounded by the format of W. */
#ifndef DUNLIN_MODEL_ADAPTER_H
#define DUNLIN_MODEL_ADAPTER_H

#include "model/model.h"

/* Of a matrix of the whole model, with I columns and O rows. A shard takes its columns of `down`
 * and its rows of `up`. */
typedef struct {
    size_t rank;            /* 0: the matrix is not changed */
    float *down_RI, *up_OR; /* the second includes the adapter's scale */
} dn_low_rank;

typedef struct {
    dn_low_rank *changes; /* by weight id */
} dn_adapter;

typedef struct {
    size_t slots, rank; /* no slots: no adapters */
} dn_adapter_limits;

/* Those of attention, latent attention, delta nets, MLPs and shared experts. */
bool dn_is_adaptable(const dn_model *model, dn_weight_id id);

#endif
