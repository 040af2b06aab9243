/* Multimodal models, and where their text model lies. towers/ has the towers that run. */
#ifndef DUNLIN_FAMILIES_WRAPPERS_H
#define DUNLIN_FAMILIES_WRAPPERS_H

#include "families/blueprint.h"

typedef struct {
    const char *model_type, *architectures;
    const char *text_type; /* unless text_config says */
    const char *decoder;   /* its prefix in the published checkpoints */
} dn_wrapper;

extern const dn_wrapper dn_wrappers[];
extern const size_t dn_wrapper_count;

/* Or NULL. */
const dn_wrapper *dn_find_wrapper(const char *model_type);
/* Settles the names of the decoder and the head, by the tensors if there are any. `wrapper` may be
 * NULL. */
void dn_find_decoder(dn_blueprint *blueprint, const dn_wrapper *wrapper);
/* Whether a wrapped model's tensor is for images or sound. */
bool dn_is_of_a_tower(const char *name);

#endif
