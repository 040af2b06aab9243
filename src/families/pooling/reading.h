/* Reads a recipe: from config.json, the files of sentence-transformers and the options. */
#ifndef DUNLIN_FAMILIES_POOLING_READING_H
#define DUNLIN_FAMILIES_POOLING_READING_H

#include "checkpoint/config.h"
#include "families/blueprint.h"
#include "families/pooling/recipe.h"

/* First: settles `pools`, and tells the config. Start from {0}, and free also after a failure. */
dunlin_status dn_recipe_begin(dn_recipe *recipe, const char *folder, dn_config *config,
                              const dn_pooling_options *options, dunlin_error *error);
/* Each time that a model which pools has been drawn: all but the weights. */
dunlin_status dn_recipe_read(dn_recipe *recipe, const char *folder, const dn_blueprint *blueprint,
                             const dn_pooling_options *options, dunlin_error *error);

#endif
