/* What `dunlin check` runs. */
#ifndef DUNLIN_API_CHECK_CASES_H
#define DUNLIN_API_CHECK_CASES_H

#include "api/check/patterns.h"

typedef struct {
    const char *name;
    dn_model_pattern pattern;
} dn_check_case;

/* Ends with a row without a name. */
extern const dn_check_case dn_check_cases[];

typedef struct {
    double from_cpu, from_specification, tolerance;
    bool keeps_bits;        /* across batches and chunks */
    const char *wrong_draw; /* or NULL */
} dn_check_result;

/* The CPU's answers are in float32. */
dunlin_status dn_check_pattern(const dn_model_pattern *pattern, dn_device *device, dn_device *cpu,
                               dn_check_result *result, dunlin_error *error);

#endif
