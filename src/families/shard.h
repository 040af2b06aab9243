/* Cuts a blueprint down to what one rank holds. It goes by what each weight does in a layer, so no
 * family knows of it. */
#ifndef DUNLIN_FAMILIES_SHARD_H
#define DUNLIN_FAMILIES_SHARD_H

#include "families/blueprint.h"

/* Once for each drawing, after its formats are known. With `whole_ends`, the first slice keeps all
 * of the embedding and the head, for a draft that borrows them. */
dunlin_status dn_blueprint_shard(dn_blueprint *blueprint, dn_mesh mesh, bool whole_ends,
                                 dunlin_error *error);

#endif
