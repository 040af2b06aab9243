/* A GGUF file in place of a checkpoint's folder. It is presented as the files and tensors that it
 * was converted from, so whatever takes a folder's path takes the file's too. */
#ifndef DUNLIN_CHECKPOINT_GGUF_H
#define DUNLIN_CHECKPOINT_GGUF_H

#include "base/json.h"
#include "checkpoint/tensors.h"

/* Whether `path` is a file that is named as one, or starts as one. */
bool dn_is_gguf(const char *path);
bool dn_gguf_has_tokenizer(const char *path);

/* Appends the text of a tokenizer.json. */
dunlin_status dn_gguf_read_tokenizer(const char *path, dn_buffer *json, dunlin_error *error);
/* As dn_json_load_optional. A GGUF file stands for config.json, generation_config.json and
 * tokenizer_config.json. */
dunlin_status dn_load_settings(const char *folder, const char *file, json_object **object,
                               dunlin_error *error);
/* Start from {0}, and close also after a failure. */
dunlin_status dn_gguf_open_tensors(const char *path, dn_tensors *tensors, dunlin_error *error);

#endif
