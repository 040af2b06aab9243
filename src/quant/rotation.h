/* A Hadamard rotation of each 64 values, which is its own inverse. Applied to a matrix's rows and
 * to its inputs it changes no product, but it spreads an outlier over its neighbours, whose int8
 * codes would otherwise be nearly 0. */
#ifndef DUNLIN_QUANT_ROTATION_H
#define DUNLIN_QUANT_ROTATION_H

#include <stddef.h>

enum { DN_ROTATED_VALUES = 64 };

/* A remainder of fewer values stays as it is. */
void dn_rotate(float *x, size_t count);

#endif
