/* A LoRA adapter's folder, as the PEFT library saves it. */
#ifndef DUNLIN_CHECKPOINT_PEFT_H
#define DUNLIN_CHECKPOINT_PEFT_H

#include "base/json.h"
#include "checkpoint/tensors.h"

/* A setting, and the modules for which patterns override it. */
typedef struct {
    double usual;
    struct dn_peft_pattern *patterns;
    size_t count;
} dn_peft_setting;

typedef struct {
    json_object *config;
    dn_peft_setting rank, alpha;
    bool is_rank_stabilised;
    dn_tensors tensors;
} dn_peft;

/* Refuses by name the options that are not built. Start from {0}, and close also after a failure.
 */
dunlin_status dn_peft_open(const char *folder, dn_peft *peft, dunlin_error *error);
/* Only that part of it which reads `peft->config`. */
dunlin_status dn_peft_read_config(dn_peft *peft, dunlin_error *error);
void dn_peft_close(dn_peft *peft);

/* These take a module under the name that it was trained with. */
dunlin_status dn_peft_scale(const dn_peft *peft, const char *module, size_t *rank, float *scale,
                            dunlin_error *error);
/* Whether PEFT would adapt it. False also where the config leaves a doubt. */
bool dn_peft_surely_targets(const dn_peft *peft, const char *module);

#endif
