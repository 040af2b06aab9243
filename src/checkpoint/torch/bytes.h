/* Reading binary formats without running past their end. */
#ifndef DUNLIN_CHECKPOINT_TORCH_BYTES_H
#define DUNLIN_CHECKPOINT_TORCH_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A read past the end sets `overrun` and gives NULL or 0, so one check follows a run of reads. */
typedef struct {
    const uint8_t *at;
    size_t left;
    bool overrun;
} dn_bytes;

static inline const uint8_t *dn_bytes_take(dn_bytes *bytes, uint64_t count)
{
    if (bytes->overrun || count > bytes->left) {
        bytes->overrun = true;
        return NULL;
    }
    const uint8_t *taken = bytes->at;
    bytes->at += count;
    bytes->left -= count;
    return taken;
}

/* A little-endian unsigned integer of `width` bytes, at most 8. */
static inline uint64_t dn_bytes_integer(dn_bytes *bytes, size_t width)
{
    const uint8_t *taken = dn_bytes_take(bytes, width);
    uint64_t value = 0;
    for (size_t i = 0; taken && i < width; i++)
        value |= (uint64_t)taken[i] << (8 * i);
    return value;
}

#endif
