/* What a dunlin_model handle holds. */
#ifndef DUNLIN_API_MODEL_H
#define DUNLIN_API_MODEL_H

#include "api/adapters/registry.h"
#include "api/device.h"
#include "api/plan/plan.h"
#include "api/shape.h"
#include "api/vision/vision.h"
#include "api/weights/state.h"
#include "engine/engine.h"
#include "text/chat_template.h"

#include <stdatomic.h>

struct dunlin_model {
    dn_options options;
    dn_checkpoint target, draft; /* the second is empty without a draft model */
    dn_source *text_source;      /* only for a separate tokenizer */
    dn_adapter_registry *adapters;
    dn_device_choice choice;
    dn_plan plan;
    dn_vision vision;
    dn_recipe recipe;

    dn_tokenizer *tokenizer; /* NULL only with dummy weights */
    dn_chat_template *chat_template;
    dn_reply_formats formats;
    json_object *generation_config; /* the source of the defaults in `rules` */
    dn_sampling_rules rules;
    dn_lazy_tries tries;
    dn_profile profile;
    dn_pool *pool;
    dn_weights_state weights;
    dn_executor *executor; /* NULL while it sleeps without one */
    bool has_followers;    /* other ranks wait for its commands */
    dn_engine *engine;
    _Atomic uint64_t submissions;
    _Atomic uint64_t sound_constraints[256]; /* digests of those that passed a check */
    char *report;
};

/* Once the tokenizer is loaded and the plan is settled. */
dunlin_status dn_model_read_rules(dunlin_model *model, dunlin_error *error);
/* dunlin_encode_chat, for a chat that is parsed and checked. *images is for dn_images_free, also
 * after a failure. */
dunlin_status dn_model_encode_chat(const dunlin_model *model, json_object *chat,
                                   dunlin_prompt **prompt, dn_prompt_images **images,
                                   dunlin_error *error);
/* The report that docs/library.md describes, to free(). `extra` is more members, as JSON text; NULL
 * gives those of an open model. */
dunlin_status dn_model_describe(const dunlin_model *model, const char *extra, char **report,
                                dunlin_error *error);

#endif
