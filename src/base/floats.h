/* The host program may have changed its thread's rounding, traps or flushing of subnormals. */
#ifndef DUNLIN_BASE_FLOATS_H
#define DUNLIN_BASE_FLOATS_H

#include <fenv.h>

/* Not inline, so that no arithmetic moves across them. */
fenv_t dn_floats_reset(void);
void dn_floats_restore(const fenv_t *saved);

/* Gives the rest of the block the default floating-point state, which threads started in it
 * inherit, and then restores the caller's, flags included. It opens each function of dunlin.h that
 * computes with floats, parses or prints. */
#define DN_DEFAULT_FLOATS                                                                          \
    __attribute__((cleanup(dn_floats_restore), unused)) const fenv_t dn_saved = dn_floats_reset()

#endif
