/* Choosing the keys with the highest scores, in time that is linear in their number. */
#ifndef DUNLIN_EXECUTOR_CPU_SPARSE_CHOICE_H
#define DUNLIN_EXECUTOR_CPU_SPARSE_CHOICE_H

#include "base/numbers.h"

/* Sets the bits of exactly `chosen` of the keys in `seen`, which has at least that many, and clears
 * the others up to its end. Of equal scores the earlier wins. */
void dn_mark_highest(const float *score_S, dn_range seen, size_t chosen, uint32_t *words);

#endif
