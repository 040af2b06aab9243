/* Finds the checkpoint whose weights are to replace those of an open model. */
#ifndef DUNLIN_API_WEIGHTS_SUCCESSOR_H
#define DUNLIN_API_WEIGHTS_SUCCESSOR_H

#include "api/model.h"

/* The one whose weights count: the model, or its successor. */
static inline dunlin_model *dn_weights_holder(dunlin_model *model)
{
    return model->weights.successor ? model->weights.successor : model;
}

/* Reads all but the values, and refuses what does not fit the model. `name` is NULL for the present
 * checkpoint. The successor gets the model's plan. Close it also after a failure. */
dunlin_status dn_successor_find(dunlin_model *model, const char *name, dunlin_model **successor,
                                dunlin_error *error);

#endif
