/* Finds a model's files: in a folder, in the Hugging Face cache, or by download into that cache. */
#ifndef DUNLIN_CHECKPOINT_HUB_H
#define DUNLIN_CHECKPOINT_HUB_H

#include "base/error.h"

#define DN_NOT_A_MODEL                                                                             \
    "%s is an adapter, not a whole model; name its base model, and give this in lora_modules"
#define DN_ADAPTER_CONFIG "adapter_config.json"
#define DN_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define DN_ADAPTER_ARCHIVE "adapter_model.bin"

typedef enum {
    DN_FILES_CONFIG = 1,       /* config.json, generation_config.json, a quantisation's config */
    DN_FILES_TEXT = 2,         /* the tokenizer and chat templates, where the repository has them */
    DN_FILES_WEIGHTS = 4,      /* model.safetensors, or the index and the shards that it names */
    DN_FILES_ADAPTER = 128,    /* its config, and its safetensors or else its archive */
    DN_FILES_DRAFT_WEIGHTS = 8 /* those or, where the repository has neither, pytorch_model.bin */
} dn_file_set;

typedef struct {
    const char *revision;     /* NULL: main */
    const char *download_dir; /* NULL: the standard cache */
    const char *token;        /* NULL: from the environment or the token file */
} dn_hub_options;

/* One model at one commit, so that files fetched in several calls belong together. */
typedef struct dn_source dn_source;

/* `name` is a folder, a hub id or a GGUF file. Behind the first two, a tag such as ":Q4_K_M"
 * chooses among GGUF files. */
dunlin_status dn_source_open(const char *name, const dn_hub_options *options, dn_source **source,
                             dunlin_error *error);
/* Makes the files in `sets`, an OR of dn_file_set, present in the folder. */
dunlin_status dn_source_fetch(dn_source *source, unsigned sets, dunlin_error *error);
/* Whether a fetch of these sets has more than optional files to download. */
bool dn_source_lacks(const dn_source *source, unsigned sets);
/* Whether there are neither weights nor a tokenizer of any kind, and no hub to ask for them. */
bool dn_source_has_config_alone(const dn_source *source);
/* Fails if the files' names show that the weights are in a format that cannot be read. */
dunlin_status dn_source_check_weights(const dn_source *source, dunlin_error *error);
bool dn_source_is_from_hub(const dn_source *source);
/* Or the GGUF file, which stands for one. */
const char *dn_source_folder(const dn_source *source);
void dn_source_close(dn_source *source);

#endif
