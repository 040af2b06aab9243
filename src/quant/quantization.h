/* A checkpoint's quantization_config, as rules that give each module its scheme. */
#ifndef DUNLIN_QUANT_QUANTIZATION_H
#define DUNLIN_QUANT_QUANTIZATION_H

#include "base/json.h"
#include "quant/scheme.h"

typedef struct dn_rule dn_rule;

typedef struct {
    const char *method;    /* NULL: the checkpoint holds floats */
    bool has_spare_scales; /* float weights may have their calibration's results beside them */
    dn_rule *rules;        /* the first that matches wins */
    size_t rule_count, rule_capacity;
    dn_scheme *newest;
    const json_object *block_types; /* in place of rules: GGUF's type for each quantised weight */
    json_object *own_file;
    dn_fields fields; /* while it is being read; keeps the first failure */
} dn_quantization;

/* A wrapped model's module has several paths, and a config may use any. */
typedef struct {
    const char *class_name;
    const char *paths[3]; /* the stored one first */
    size_t count;
} dn_module_names;

/* The module's scheme, or NULL if the config leaves it in floats. Skip lists are
 * loose, so a module that is `known_quantised` gets past all entries but its exact name. */
dunlin_status dn_scheme_for(const dn_quantization *quantization, const dn_module_names *names,
                            bool known_quantised, const dn_scheme **scheme, dunlin_error *error);

#endif
