/* What the files of drafts that read their target's states share. */
#ifndef DUNLIN_FAMILIES_DRAFTS_H
#define DUNLIN_FAMILIES_DRAFTS_H

#include "checkpoint/config.h"
#include "families/family.h"

enum { DN_MAX_DRAFT_LAYERS = 64 };

void dn_begin_draft(dn_blueprint *blueprint, const char *kind, const dn_config *config,
                    const dn_tensors *tensors, const dn_model *target, dunlin_error *error);
/* Returns the first failure. */
dunlin_status dn_end_draft(dn_blueprint *blueprint);

/* Null, false, 0 or an empty list. */
bool dn_is_off(json_object *value);
/* Any key that is not off, and not in the list `known`. */
void dn_refuse_draft_features(dn_blueprint *blueprint, const json_object *object,
                              const char *known);
/* The part of the config that describes the draft's layers. In the layout of the speculators
 * library, it must be of this `kind`, and have only that library's keys and those `known`. */
const json_object *dn_read_draft_layout(dn_blueprint *blueprint, const char *kind,
                                        const char *known);
void dn_check_draft_fit(dn_blueprint *blueprint, const char *key, size_t found, size_t targets);
/* `ids` number the layers whose inputs are tapped, or whose outputs. */
void dn_read_taps(dn_blueprint *blueprint, const char *key, json_object *ids, bool are_outputs);
/* The embedding unless it is the target's, the final norm, and likewise the head. */
void dn_bind_draft_ends(dn_blueprint *blueprint, bool has_head);

#endif
