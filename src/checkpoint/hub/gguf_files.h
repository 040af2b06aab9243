/* The files of one GGUF model among those of a repository. */
#ifndef DUNLIN_CHECKPOINT_HUB_GGUF_FILES_H
#define DUNLIN_CHECKPOINT_HUB_GGUF_FILES_H

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

/* Whether the cache's commit has all parts of the model whose file, or first part, is `first`. */
bool dn_hub_gguf_held(const dn_hub_cache *cache, const char *first);
/* With `preview`, only the headers, as preview.h describes. */
dunlin_status dn_hub_gguf_fetch(dn_hub_remote *remote, const dn_hub_cache *cache,
                                json_object *listed, const char *first, char **preview,
                                dunlin_error *error);

#endif
