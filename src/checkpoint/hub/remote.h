/* One repository on the hub: its listing and its files, and what each refusal means. */
#ifndef DUNLIN_CHECKPOINT_HUB_REMOTE_H
#define DUNLIN_CHECKPOINT_HUB_REMOTE_H

#include "base/json.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/names.h"

typedef struct {
    const dn_hub_settings *settings;
    const char *id;
    dn_http *http; /* made by the first request; the owner closes it */
} dn_hub_remote;

typedef struct {
    char commit[DN_HUB_COMMIT_LENGTH + 1];
    json_object *files; /* an object whose keys are the files, all of them inner paths */
} dn_hub_listing;

typedef struct {
    const char *name;
    char etag[DN_HTTP_MAX_VALUE];
    uint64_t size;
} dn_hub_file;

/* Release listing->files with json_object_put. For `hurried` see dn_http_request. */
dunlin_status dn_hub_list(dn_hub_remote *remote, const char *revision, bool hurried,
                          dn_hub_listing *listing, dunlin_error *error);
/* Fills in the etag and size of the file that file->name names. */
dunlin_status dn_hub_describe(dn_hub_remote *remote, const char *commit, bool hurried,
                              dn_hub_file *file, dunlin_error *error);
/* Gives `sink` the file from byte `from` on, or all of it if the server will not resume. */
dunlin_status dn_hub_read(dn_hub_remote *remote, const char *commit, const char *file,
                          uint64_t from, dn_http_sink *sink, void *user, dunlin_error *error);

#endif
