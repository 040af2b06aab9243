/* What kernels know of each token of a step. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_ROW_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_ROW_H

#include "base/numbers.h"

/* DN_PAGE_TOKENS, for kernels. */
enum { DN_CUDA_PAGE_KEYS = 32 };

typedef struct {
    int32_t token, state; /* as in dn_step */
    uint32_t position, first_key, rope_table;
    uint32_t span_start, span_end;    /* positions: its span's first, and the one after its last */
    uint32_t last_ahead;              /* the last that it sees in layers that look ahead, or 0 */
    uint32_t recurrence;              /* its span's, among the step's */
    uint32_t first_page, table_pages; /* where its sequence's tables are, and the length of each */
} dn_cuda_row;

/* All are on the device. Only the step's upload writes them, so a kernel may read them before it
 * waits for earlier ones. */
typedef struct {
    const uint32_t *count;
    const dn_cuda_row *row_T;
    const uint32_t *pages;
} dn_cuda_batch;

DN_PORTABLE uint32_t dn_cuda_page_of(dn_cuda_batch batch, const dn_cuda_row *row, uint32_t table,
                                     uint32_t position)
{
    return batch.pages[row->first_page + table * row->table_pages + position / DN_CUDA_PAGE_KEYS];
}

#endif
