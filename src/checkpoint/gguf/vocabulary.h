/* Writes the tokenizer's files, as transformers would save them, from a GGUF file's metadata. */
#ifndef DUNLIN_CHECKPOINT_GGUF_VOCABULARY_H
#define DUNLIN_CHECKPOINT_GGUF_VOCABULARY_H

#include "checkpoint/gguf/file.h"

typedef dunlin_status dn_gguf_writer(const dn_gguf *gguf, dn_buffer *json, dunlin_error *error);

dn_gguf_writer dn_gguf_write_tokenizer, dn_gguf_write_tokenizer_config,
    dn_gguf_write_generation_config;

#endif
