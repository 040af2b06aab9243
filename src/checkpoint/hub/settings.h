/* What the options and the environment say about the hub, read as huggingface_hub reads it. */
#ifndef DUNLIN_CHECKPOINT_HUB_SETTINGS_H
#define DUNLIN_CHECKPOINT_HUB_SETTINGS_H

#include "checkpoint/hub.h"

typedef struct {
    char *cache_root;
    char *endpoint;           /* without a final slash */
    char *token;              /* or NULL */
    const char *token_origin; /* where the token came from, for messages */
    bool offline;
    double answer_seconds; /* the wait for a listing or a file's headers */
    double stall_seconds;  /* the longest silence within a download */
} dn_hub_settings;

/* Release `settings` after a failure too. */
dunlin_status dn_hub_settings_read(const dn_hub_options *options, dn_hub_settings *settings,
                                   dunlin_error *error);
void dn_hub_settings_free(dn_hub_settings *settings);

/* The first of two environment variables that is set and not empty, or NULL. */
const char *dn_hub_variable(const char *name, const char *other_name);

#endif
