/* Random weights. Each value depends only on the seed, its tensor's name and its place, as if it
 * were read from a file. */
#ifndef DUNLIN_QUANT_READING_DUMMY_H
#define DUNLIN_QUANT_READING_DUMMY_H

#include "quant/source.h"

/* Elements of a source's tensor of floats. */
void dn_dummy_weights(const dn_weight_source *source, size_t first, size_t count, void *out);

/* Bytes of a quantised module's codes, scales or zeros. */
void dn_dummy_bytes(const dn_stored *stored, dn_tensor_role role, uint64_t seed, size_t offset,
                    size_t bytes, uint8_t *out);

#endif
