/* Models that embed or classify instead of generating. */
#ifndef DUNLIN_API_POOLING_POOLING_H
#define DUNLIN_API_POOLING_POOLING_H

#include "api/model.h"

/* Once the config is loaded. */
dunlin_status dn_pooling_begin(dunlin_model *model, dunlin_error *error);
/* After each drawing. It settles the options that pooling changes. */
dunlin_status dn_pooling_read(dunlin_model *model, dunlin_error *error);
/* With the tokenizer and the tensors. */
dunlin_status dn_pooling_load(dunlin_model *model, dunlin_error *error);
/* Members for the report, each with a comma after it. */
void dn_pooling_describe(const dunlin_model *model, dn_buffer *out);

/* These fail with what the model can do instead. */
dunlin_status dn_require_generation(const dunlin_model *model, dunlin_error *error);
dunlin_status dn_require_task(const dunlin_model *model, dn_pooling_task task, dunlin_error *error);
/* Cosines of an embedder's vectors, or a classifier's one label. */
dunlin_status dn_find_scoring_task(const dunlin_model *model, dn_pooling_task *task,
                                   dunlin_error *error);

/* The options' "task", or else the model's own. */
dunlin_status dn_read_task(const dunlin_model *model, const json_object *options,
                           dn_pooling_task *task, dunlin_error *error);
/* The config's, or NULL. */
const char *dn_label_name(const dunlin_model *model, size_t label);

typedef struct {
    const dunlin_input *inputs;
    size_t count;
    const json_object *options; /* of which other keys are passed over */
    /* The lists that messages name the inputs by. The first `first_count` are of the first. */
    const char *lists[2];
    size_t first_count;
    dn_pooling_task task;
    size_t most_values; /* in all outputs; 0: any */
} dn_pooling_submission;

dunlin_status dn_submit_pooling(dunlin_model *model, const dn_pooling_submission *submission,
                                dunlin_request **request, dunlin_error *error);

#endif
