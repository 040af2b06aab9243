/* The blocking loop's method for int8 activations, by integer weights. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_INTEGER_SLABS_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_INTEGER_SLABS_H

#include "executor/cpu/products/slab.h"

extern const dn_slab_method dn_integer_slabs;

#endif
