/* What the builder's files share: the spelling of values, types and lists. */
#ifndef DUNLIN_EXECUTOR_PJRT_HLO_TEXT_H
#define DUNLIN_EXECUTOR_PJRT_HLO_TEXT_H

#include "executor/pjrt/hlo/hlo.h"

/* Returned by value, so that `.text` can be an argument of a printf. */
typedef struct {
    char text[96];
} dn_hlo_word;

dn_hlo_word dn_hlo_type_text(dn_hlo_shape shape);
/* "1, 2, 3" */
dn_hlo_word dn_hlo_list_text(const uint32_t *numbers, size_t count);
/* "first, first + 1, ..." */
dn_hlo_word dn_hlo_range_text(size_t first, size_t count);

dn_hlo_value dn_hlo_new_value(dn_hlo *hlo, dn_hlo_shape shape);
void dn_hlo_write_names(dn_hlo *hlo, const dn_hlo_value *values, size_t count);
void dn_hlo_write_types(dn_hlo *hlo, const dn_hlo_value *values, size_t count);

dn_sizes dn_sizes_of(dn_hlo_shape shape);
bool dn_shapes_equal(dn_hlo_shape a, dn_hlo_shape b);

#endif
