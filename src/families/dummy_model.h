/* A model with random weights, from a config that is in no file. */
#ifndef DUNLIN_FAMILIES_DUMMY_MODEL_H
#define DUNLIN_FAMILIES_DUMMY_MODEL_H

#include "checkpoint/config.h"
#include "families/weights.h"

typedef struct {
    dn_config config;
    dn_quantization quantization;
    dn_blueprint blueprint;
} dn_dummy_model;

/* Its weights have the format of the config's quantization_config. Free it also after a failure. */
dunlin_status dn_dummy_model_draw(dn_dummy_model *dummy, const char *config_json,
                                  bool expand_latents, uint64_t seed, dunlin_error *error);
void dn_dummy_model_free(dn_dummy_model *dummy);

#endif
