/* GGUF's types of tensors. Each holds a row as blocks of a fixed number of values. */
#ifndef DUNLIN_CHECKPOINT_GGUF_TYPES_H
#define DUNLIN_CHECKPOINT_GGUF_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name;
    size_t values, bytes; /* of a block; 0: the type is not built */
} dn_gguf_type;

/* NULL for one that has no name here. */
const dn_gguf_type *dn_gguf_type_numbered(uint64_t number);
const dn_gguf_type *dn_gguf_type_named(const char *name);

#endif
