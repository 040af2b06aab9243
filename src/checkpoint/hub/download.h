/* Brings files from the hub into the cache. A blob gets its name only once it is whole, checked
 * and on the disk, so a download can be killed at any moment, and the next one resumes it. */
#ifndef DUNLIN_CHECKPOINT_HUB_DOWNLOAD_H
#define DUNLIN_CHECKPOINT_HUB_DOWNLOAD_H

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

/* Fetches those keys of the object `names` that the cache's commit lacks, if they all fit. */
dunlin_status dn_hub_download(dn_hub_remote *remote, const dn_hub_cache *cache, json_object *names,
                              dunlin_error *error);

#endif
