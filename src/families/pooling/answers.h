/* Rerankers that answer with a token, as sentence-transformers and vLLM each describe them. */
#ifndef DUNLIN_FAMILIES_POOLING_ANSWERS_H
#define DUNLIN_FAMILIES_POOLING_ANSWERS_H

#include "families/blueprint.h"
#include "families/pooling/recipe.h"

#define DN_ANSWERS_KEY "classifier_from_token"

/* From a config.json that has DN_ANSWERS_KEY. */
void dn_read_named_answers(dn_recipe *recipe, dn_fields *config);
/* The stage that gives their logits, of only their rows of the head. */
void dn_add_answers_stage(dn_recipe *recipe, const dn_blueprint *blueprint, dn_fields *config);

#endif
