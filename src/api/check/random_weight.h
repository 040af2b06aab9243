/* A weight of random values in a given form: as a source for executors, and as plain floats. */
#ifndef DUNLIN_API_CHECK_RANDOM_WEIGHT_H
#define DUNLIN_API_CHECK_RANDOM_WEIGHT_H

#include "quant/source.h"

typedef struct {
    size_t rows, columns;
    /* Only the kind of its values counts, and whether it has an order. */
    const dn_weight_form *like;
    float spread; /* the root mean square about the mean */
    float mean;   /* only of floats */
    uint64_t seed;
} dn_weight_recipe;

typedef struct {
    dn_weight_source source;
    float *values_RC; /* with any order and rotation undone. The other arrays lie behind it */
    dn_weight_form form;
    dn_weight_rows rows;
} dn_random_weight;

/* It must not move afterwards. Free it also after a failure. */
dunlin_status dn_random_weight_make(dn_random_weight *weight, dn_weight_recipe recipe,
                                    dunlin_error *error);
void dn_random_weight_free(dn_random_weight *weight);

#endif
