/* How a model that does not generate reads a text and pools it. */
#ifndef DUNLIN_FAMILIES_POOLING_RECIPE_H
#define DUNLIN_FAMILIES_POOLING_RECIPE_H

#include "checkpoint/modules.h"
#include "checkpoint/tensors.h"
#include "model/pooler.h"

typedef enum { DN_RUNNER_AUTO, DN_RUNNER_GENERATE, DN_RUNNER_POOLING } dn_runner_choice;
typedef enum { DN_CONVERT_AUTO, DN_CONVERT_NONE, DN_CONVERT_EMBED, DN_CONVERT_CLASSIFY } dn_convert;

/* vLLM's --runner, --convert and --pooler-config. */
typedef struct {
    dn_runner_choice runner;
    dn_convert convert;
    json_object *config; /* may be NULL */
} dn_pooling_options;

/* The low bit is for classifying, and the next for a result for each token. */
typedef enum { DN_EMBED, DN_CLASSIFY, DN_TOKEN_EMBED, DN_TOKEN_CLASSIFY, DN_TASKS } dn_pooling_task;
extern const char *const dn_pooling_task_names[DN_TASKS];

/* Where a stage's weights are. */
typedef struct {
    const char *folder; /* in the model's; NULL: among the model's own tensors */
    char module[80];
    bool has_bias, may_lack_bias;
    bool is_of_answers;
} dn_stage_source;

enum { DN_MAX_ANSWERS = 64 };

/* A decoder may classify by the logits of the tokens that it could answer with. */
typedef struct {
    json_object *names; /* the config's list, for the opener to find `ids` by; may be NULL */
    size_t ids[DN_MAX_ANSWERS], count;
    bool subtracts; /* the first's from the second's, for one label */
    size_t vocab;
    float scale;
} dn_answers;

typedef struct {
    bool pools; /* if not, the model generates, and nothing else here counts */
    dn_pooling_task task;
    dn_pooler pooler;
    dn_stage_source sources[DN_MAX_POOLER_STAGES];
    dn_answers answers;

    dn_squashing activation; /* what use_activation applies */
    bool uses_activation;    /* by default */
    size_t dimensions;       /* by default; 0: all */
    bool cuts_last;          /* to those, as in dn_pooling */

    size_t max_length; /* 0: the model's */
    bool lowers_case, pools_prompt;
    bool joins_pairs;                              /* into one text, unless a template words them */
    bool through_template, adds_generation_prompt; /* a text is a user's message */
    json_object *prompts;                          /* by name; may be NULL */
    const char *default_prompt;                    /* its name, or NULL */

    dn_module_list modules;
    json_object *model_settings, *text_settings; /* the files that those point into */
} dn_recipe;

/* Once, when it has been read. Without `tensors`, the weights are random. */
dunlin_status dn_recipe_load_weights(dn_recipe *recipe, const char *folder,
                                     const dn_tensors *tensors, dunlin_error *error);
void dn_recipe_free(dn_recipe *recipe);

static inline bool dn_recipe_classifies(const dn_recipe *recipe)
{
    return recipe->task & DN_CLASSIFY;
}

#endif
