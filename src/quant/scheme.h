/* A way to store a quantised module, as data: which tensors it has, and how each is laid out. A
 * format only describes this; one reader unpacks them all. */
#ifndef DUNLIN_QUANT_SCHEME_H
#define DUNLIN_QUANT_SCHEME_H

#include "base/words.h"
#include "quant/rounding.h"

#include <stdint.h>
#include <string.h>

typedef enum { DN_CLASS_FP8, DN_CLASS_INT8, DN_CLASS_INT4, DN_CLASS_FP4, DN_CLASSES } dn_class;

typedef enum {
    /* weight = (value of the code - zero) * scale / global scale */
    DN_ROLE_CODES,
    DN_ROLE_SCALES,
    DN_ROLE_ZEROS,
    DN_ROLE_GLOBAL_SCALE,
    DN_ROLE_GROUP_INDEX, /* each column's group, where groups are scattered */
    DN_ROLE_SHAPE,       /* the module's rows and columns */
    DN_ROLE_INPUT_SCALE,
    DN_ROLE_INPUT_ZERO,
    DN_ROLE_INPUT_GLOBAL_SCALE,
    DN_ROLE_UNUSED,
    DN_ROLES
} dn_tensor_role;

/* As a block's size: all rows, or all columns. */
#define DN_WHOLE (SIZE_MAX / 2)

typedef struct {
    size_t rows, columns;
} dn_block_shape;

/* One tensor: a grid with an entry for each block of weights. Blocks at the edges may be short. */
typedef struct {
    dn_tensor_role role;
    const char *suffix; /* ".x" follows the module's name, and anything else its weight's */
    const char *dtypes; /* those allowed, as "A, B"; dummy weights have the first */
    dn_block_shape block;
    bool optional;
    bool input_major;     /* stored as [columns, rows] */
    size_t field_bits;    /* several entries share an element, lowest bits first; 0: they do not */
    bool packs_rows;      /* those are neighbouring rows, not columns */
    bool even_ones_first; /* and lie in the order 0, 2, 4, 6, 1, 3, 5, 7 */
    size_t last_axis;     /* the inner axis is split into runs of this length; 0: it is not */
    bool has_block_axes;  /* an axis of length 1 follows the rows' and the columns' */
} dn_layout;

enum { DN_MAX_LAYOUTS = 12 };

typedef struct dn_scheme {
    dn_class weight_class;
    bool asymmetric;             /* otherwise any stored zeros must be the middle code */
    uint8_t zero_offset;         /* added to stored zeros, wrapping around */
    bool global_scales_multiply; /* both are stored as their reciprocals */
    dn_rounding rounding;        /* without what tensors supply */
    /* Several for one role are alternatives; dummy weights follow the first. */
    dn_layout layouts[DN_MAX_LAYOUTS];
    size_t layout_count;
    /* For experts whose floats are stacked as [columns, rows]; NULL: it cannot hold them. */
    const struct dn_scheme *for_input_major;
    struct dn_scheme *older; /* chains a config's schemes, for freeing */
} dn_scheme;

#endif
