/* Which of a repository's files make up each dn_file_set. */
#ifndef DUNLIN_CHECKPOINT_HUB_FILES_H
#define DUNLIN_CHECKPOINT_HUB_FILES_H

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

#define DN_TEMPLATES_FOLDER "additional_chat_templates"

/* The name of the next file in `sets` that has a fixed name, or NULL. Start with *row at 0. */
const char *dn_hub_next_small_file(unsigned sets, size_t *row);

typedef enum {
    DN_HUB_LACKING, /* a file that the model cannot do without is not cached */
    DN_HUB_USABLE,  /* only the hub can say whether there are optional files to add */
    DN_HUB_COMPLETE
} dn_hub_holding;

/* How much of `sets` the cache's commit holds. If lacking, `missing` names a file. */
dn_hub_holding dn_hub_files_held(const dn_hub_cache *cache, unsigned sets,
                                 char missing[DN_HUB_MAX_PATH + 1]);
/* Logs the files that nearly every model has and that a merely usable snapshot lacks. */
void dn_hub_files_warn(const dn_hub_cache *cache, const char *id, unsigned sets);
/* Fails if `listed`, a commit's files, has no weights that can be read. */
dunlin_status dn_hub_files_check_weights(const char *id, json_object *listed, dunlin_error *error);
/* Downloads what the cache's commit lacks of `sets`. `listed` is that commit's files. */
dunlin_status dn_hub_files_fetch(dn_hub_remote *remote, const dn_hub_cache *cache,
                                 json_object *listed, unsigned sets, dunlin_error *error);

#endif
