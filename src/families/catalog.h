/* The families that Dunlin runs: finds a config's, and has it draw the blueprint. */
#ifndef DUNLIN_FAMILIES_CATALOG_H
#define DUNLIN_FAMILIES_CATALOG_H

#include "checkpoint/config.h"
#include "families/blueprint.h"

/* `config` and `tensors` must outlive the blueprint, which is to be freed also after a failure. */
dunlin_status dn_blueprint_draw(dn_blueprint *blueprint, const dn_config *config,
                                const dn_tensors *tensors, bool expand_latents,
                                dunlin_error *error);
/* Likewise for drafts of `target`, which must outlive them. */
dunlin_status dn_blueprint_draw_eagle3(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error);
dunlin_status dn_blueprint_draw_dflash(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error);
/* From the target's own config and tensors. */
dunlin_status dn_blueprint_draw_prediction(dn_blueprint *blueprint, const dn_config *config,
                                           const dn_tensors *tensors, const dn_blueprint *target,
                                           dunlin_error *error);
/* Of an encoder, or of a decoder that was saved without its head. */
bool dn_config_cannot_generate(const json_object *config);
/* The first of its architectures, or "". */
const char *dn_architecture_of(const json_object *config);
/* Whether a config is plainly that of such a draft. One of both is a DFlash draft. */
bool dn_is_dflash_config(const json_object *config);
bool dn_is_eagle_config(const json_object *config);

#endif
