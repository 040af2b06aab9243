/* Random weights. Each value depends only on the seed, its tensor's name and its place, as if it
 * were read from a file. */
#ifndef DUNLIN_QUANT_DUMMY_H
#define DUNLIN_QUANT_DUMMY_H

#include "quant/stored.h"

uint64_t dn_dummy_seed(uint64_t seed, const char *name);

/* Random mantissas under one exponent, and with `has_signs` random signs. */
void dn_dummy_floats(uint64_t seed, dn_float_type type, int exponent, bool has_signs, size_t first,
                     size_t count, void *out);
/* The exponent of weights that keep the size of what they multiply. */
int dn_dummy_exponent(size_t inputs);

/* Bytes of a quantised module's codes, scales or zeros. */
void dn_dummy_bytes(const dn_stored *stored, dn_role role, uint64_t seed, size_t offset,
                    size_t bytes, uint8_t *out);

#endif
