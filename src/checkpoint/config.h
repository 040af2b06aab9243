/* A checkpoint's config.json and generation_config.json. */
#ifndef DUNLIN_CHECKPOINT_CONFIG_H
#define DUNLIN_CHECKPOINT_CONFIG_H

#include "base/json.h"

/* A multimodal config is replaced by its text_config, which then has the outer model_type under
 * this key, and whatever else of the outer one concerns the text or its images. */
#define DN_WRAPPER_KEY "_wrapper_model_type"

typedef struct {
    json_object *json;    /* release it also after a failure */
    size_t stored_layers; /* num_hidden_layers before any override; 0: the config has none */
    bool is_headless;     /* the model is to give states, not logits */
} dn_config;

/* Reads config.json and puts the members of `overrides`, which may be NULL, in place of its own.
 * So too those of the overrides' text_config. */
dunlin_status dn_config_load(const char *folder, json_object *overrides, dn_config *config,
                             dunlin_error *error);
/* The same for a `config->json` that is in no file. */
dunlin_status dn_config_prepare(dn_config *config, json_object *overrides, dunlin_error *error);
/* The same for generation_config.json. A missing file, or a NULL folder, counts as empty. */
dunlin_status dn_generation_config_load(const char *folder, json_object *overrides,
                                        json_object **config, dunlin_error *error);

#endif
