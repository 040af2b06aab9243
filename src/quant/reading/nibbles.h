/* The search for int4's scales: one number for each span, and a small multiple of it for each
 * group. A level times its multiple fits a byte, so kernels sum a whole span in integers. The
 * side of the levels that reaches further is turned, by the multiple's sign, towards a group's
 * largest weight. */
#ifndef DUNLIN_QUANT_READING_NIBBLES_H
#define DUNLIN_QUANT_READING_NIBBLES_H

#include "quant/coding.h"

/* For at most DN_SPAN finite values. `extremes` has each group's value of largest magnitude, which
 * is not 0. Scales are BF16. */
void dn_quantize_nibbles(const float *x, size_t count, const float *extremes, uint8_t *codes,
                         uint16_t *scales, int8_t *multiples);

#endif
