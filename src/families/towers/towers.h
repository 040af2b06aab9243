/* The towers that Dunlin runs. Each is a blueprint of its own, beside its decoder's. */
#ifndef DUNLIN_FAMILIES_TOWERS_TOWERS_H
#define DUNLIN_FAMILIES_TOWERS_TOWERS_H

#include "checkpoint/config.h"
#include "families/blueprint.h"
#include "model/patching.h"

/* Fails with DUNLIN_ERROR_NOT_FOUND if the model has no tower, or none that is built. */
dunlin_status dn_require_tower(const dn_blueprint *decoder, dunlin_error *error);
/* From the decoder's config and tensors. Free the tower also after a failure. */
dunlin_status dn_blueprint_draw_tower(dn_blueprint *tower, const dn_blueprint *decoder,
                                      dn_image_intake *intake, dunlin_error *error);
/* Makes a decoder take its tower's rows. Its results for text stay the same, and after a failure
 * it is as it was. */
dunlin_status dn_blueprint_attach_tower(dn_blueprint *decoder, const dn_blueprint *tower,
                                        dn_image_intake *intake, dunlin_error *error);

#endif
