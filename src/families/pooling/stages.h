/* The stages that modules.json lists, each from the config.json in its folder. */
#ifndef DUNLIN_FAMILIES_POOLING_STAGES_H
#define DUNLIN_FAMILIES_POOLING_STAGES_H

#include "families/pooling/recipe.h"

/* Those behind the Transformer. */
dunlin_status dn_read_stages(dn_recipe *recipe, const char *folder, dunlin_error *error);
/* Appends a stage that takes what the pooler gives so far. */
dn_pooler_stage *dn_add_stage(dn_recipe *recipe, dn_stage_source source);
/* The member names a class of torch.nn. */
dn_squashing dn_read_squashing(dn_fields *fields, const char *key, dn_squashing fallback);

#endif
