/* A GGUF model's headers without its weights, so that it can be judged before its download. They
 * lie in temporary files of the true size, with holes. */
#ifndef DUNLIN_CHECKPOINT_HUB_PREVIEW_H
#define DUNLIN_CHECKPOINT_HUB_PREVIEW_H

#include "checkpoint/hub/remote.h"

/* `names` has the model's parts as its keys, in order. Gives the first one's path, which is to be
 * removed also after a failure. */
dunlin_status dn_hub_preview(dn_hub_remote *remote, const char *commit, json_object *names,
                             char **path, dunlin_error *error);
/* Frees `path` too, which may be NULL. */
void dn_hub_preview_remove(char *path);

#endif
