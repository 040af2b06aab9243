/* Makes a config.json of a GGUF file's metadata. */
#ifndef DUNLIN_CHECKPOINT_GGUF_SETTINGS_H
#define DUNLIN_CHECKPOINT_GGUF_SETTINGS_H

#include "checkpoint/gguf/file.h"

/* Uses up the metadata's keys. Release *config also after a failure. */
dunlin_status dn_gguf_make_config(dn_gguf *gguf, json_object **config, dunlin_error *error);

#endif
