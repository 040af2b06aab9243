/* A quantised module's tensors: finding them, checking them against its scheme, and reading the
 * small ones. */
#ifndef DUNLIN_QUANT_STORED_H
#define DUNLIN_QUANT_STORED_H

#include "checkpoint/tensors.h"
#include "quant/coding.h"
#include "quant/scheme.h"

/* A linear module, or with `experts` one of a stack of them. */
typedef struct {
    const char *weight; /* the name that its float weight would have */
    size_t experts, expert, rows, columns;
} dn_site;

/* A layout at a module's size. */
typedef struct {
    const dn_layout *layout; /* NULL: the module has no such tensor */
    const dn_tensor *tensor; /* NULL also for dummy weights */
    size_t element_bytes, per_element;
    size_t element_rows, element_columns; /* of one expert, whichever way they are stored */
    size_t expert;                        /* the site's, or 0 if all experts share the tensor */
    bool is_signed;
} dn_grid;

typedef struct {
    dn_site site;
    const dn_scheme *scheme;
    const dn_tensors *tensors; /* NULL: dummy weights */
    dn_grid grids[DN_ROLE_ZEROS + 1];
    const dn_tensor *used[DN_ROLES];
    dn_scales scale_type;
    /* What is loaded of each row: all of it, unless dn_stored_narrow has cut it. */
    size_t first_column, columns, first_group, groups;
    float factor; /* of every weight */
    dn_rounding rounding;

    dn_coding coding;
    bool fits_coding; /* if not, it can only be expanded to floats */
    /* For scattered groups: each column's group and, if it fits, the columns sorted by group. */
    uint32_t *group_of, *order;
    size_t packed_columns; /* those of `order`, with the padding that fills its groups */
} dn_stored;

enum { DN_TENSOR_NAME_BYTES = 512 };

typedef struct {
    char text[DN_TENSOR_NAME_BYTES];
} dn_tensor_name;

/* The name without ".weight". */
dn_tensor_name dn_module_path(const char *weight);

/* The tensor that holds the codes or floats of `weight` in any format, or NULL. */
const dn_tensor *dn_find_weight(const dn_tensors *tensors, const char *weight);

/* `tensors` is NULL for dummy weights. Free *opened also after a failure. */
dunlin_status dn_stored_open(const dn_tensors *tensors, const dn_scheme *scheme, dn_site site,
                             dn_stored **opened, dunlin_error *error);
void dn_stored_free(dn_stored *stored);
/* A copy with only these columns, cut anywhere. Groups that then differ in size are padded. Free it
 * also after a failure. */
dunlin_status dn_stored_narrow(const dn_stored *whole, dn_range columns, dn_stored **narrowed,
                               dunlin_error *error);

/* Fails with "`path`: tensor `name` " and the rest. */
dunlin_status dn_fail_tensor(const dn_tensors *tensors, const dn_tensor *tensor,
                             dunlin_error *error, const char *format, ...) DN_PRINTF(4, 5);
/* One element of a tensor, which must be finite and above 0. */
dunlin_status dn_tensor_scale(const dn_tensors *tensors, const dn_tensor *tensor, size_t index,
                              float *value, dunlin_error *error);

#endif
