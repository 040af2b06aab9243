/* Cuts a quantised module down to some of its columns. */
#include "quant/stored.h"

#include <stdlib.h>

/* Sorts the columns by group, and gives every group the room of the largest. */
static dunlin_status pad_groups(dn_stored *stored, dunlin_error *error)
{
    size_t *filled = calloc(stored->groups, sizeof *filled), largest = 1;
    if (!filled)
        return dn_fail_memory(error);
    for (size_t k = 0; k < stored->columns; k++)
        largest = dn_max(largest, ++filled[stored->group_of[k]]);
    size_t group = stored->coding.group = dn_round_up(largest, DN_GROUP_UNIT);
    stored->packed_columns = (stored->groups - 1) * group + dn_max(filled[stored->groups - 1], 1);
    stored->order = malloc(stored->packed_columns * sizeof *stored->order);
    if (stored->order) {
        memset(stored->order, 0xff, stored->packed_columns * sizeof *stored->order);
        memset(filled, 0, stored->groups * sizeof *filled);
        for (size_t k = 0; k < stored->columns; k++)
            stored->order[stored->group_of[k] * group + filled[stored->group_of[k]]++] =
                (uint32_t)k;
    }
    free(filled);
    return stored->order ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dn_stored_narrow(const dn_stored *whole, dn_range columns, dn_stored **narrowed,
                               dunlin_error *error)
{
    dn_stored *stored = *narrowed = malloc(sizeof *stored);
    if (!stored)
        return dn_fail_memory(error);
    size_t group = whole->coding.group, first = columns.first, count = columns.count;
    *stored = *whole;
    stored->first_column = first;
    stored->columns = stored->packed_columns = count;
    stored->order = stored->group_of = NULL;
    if (!count)
        return DUNLIN_OK;
    if (whole->group_of) {
        stored->group_of = malloc(count * sizeof *stored->group_of);
        if (!stored->group_of)
            return dn_fail_memory(error);
        memcpy(stored->group_of, whole->group_of + first, count * sizeof *stored->group_of);
    } else if (group) {
        stored->first_group = first / group;
        stored->groups = dn_divide_up(first + count, group) - stored->first_group;
        if (first % group == 0 || stored->groups == 1)
            return DUNLIN_OK;
        stored->group_of = malloc(count * sizeof *stored->group_of);
        if (!stored->group_of)
            return dn_fail_memory(error);
        for (size_t k = 0; k < count; k++)
            stored->group_of[k] = (uint32_t)((first + k) / group - stored->first_group);
    }
    return stored->group_of && stored->fits_coding ? pad_groups(stored, error) : DUNLIN_OK;
}
