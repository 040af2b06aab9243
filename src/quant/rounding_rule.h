/* How a checkpoint wants a module's activations rounded before the product. */
#ifndef DUNLIN_QUANT_ROUNDING_RULE_H
#define DUNLIN_QUANT_ROUNDING_RULE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum { DN_ROUND_NONE, DN_ROUND_INT8, DN_ROUND_FP8, DN_ROUND_FP4 } dn_round_to;

typedef struct {
    dn_round_to type;
    float scale, zero; /* static; a scale of 0 means dynamic */
    /* Dynamic scales. */
    size_t group; /* values that share one; 0: the whole token */
    bool asymmetric;
    bool power_of_two;  /* as ue8m0 for FP8, and as the MX formats for FP4 */
    float least_peak;   /* the largest magnitude counts as at least this */
    float most_peak;    /* and at most this; 0: no bound */
    float global_scale; /* NVFP4: scales are rounded to E4M3 after multiplying by this */
} dn_rounding;

/* For DN_ROUND_INT8 over a whole token: code = round(clamp(x / scale + zero, -128, 127)). */
typedef struct {
    float scale, zero;
} dn_int8_grid;

#endif
