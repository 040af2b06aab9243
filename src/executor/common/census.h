/* What can be said of a whole model's weights, whichever executor holds them. */
#ifndef DUNLIN_EXECUTOR_COMMON_CENSUS_H
#define DUNLIN_EXECUTOR_COMMON_CENSUS_H

#include "model/model.h"
#include "quant/weight.h"

enum { DN_MOST_FORMATS = 24 };

/* The parameters of the layers' matrices by format, without routers. Start from {0}. */
typedef struct {
    const char *names[DN_MOST_FORMATS];
    size_t parameters[DN_MOST_FORMATS];
    size_t commonest;
} dn_format_tally;

void dn_tally_format(dn_format_tally *formats, const dn_weight *weight, const dn_weight_form *form);
const char *dn_commonest_format(const dn_format_tally *formats);

typedef struct {
    size_t parameters[DN_PARTS];
    size_t skipped_in_prompts; /* parameters that only wanted rows meet */
    const char *format;        /* of most parameters in the layers, as in dn_weight_form */
} dn_census;

dunlin_status dn_take_census(const dn_model *model, const dn_conversion *conversion,
                             dn_census *census, dunlin_error *error);

#endif
