#include "executor/cpu/kernels/kernels.h"

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS };

static float narrow_row(const dn_narrowing *job, const dn_narrowed_token *token, size_t row)
{
    size_t columns = job->blocks * DN_BLOCK;
    bool zipped = job->type == DN_BF16 && job->x_type != DN_BF16;
    float sum = 0;
    for (size_t k = 0; k < columns; k++)
        sum += dn_load_float(token->x + k / DN_BLOCK * token->stride, k % DN_BLOCK, job->x_type) *
               dn_load_float(job->down, dn_narrowing_index(PANEL_ROWS, columns, zipped, row, k),
                             job->type);
    return sum;
}

static void narrow(const dn_narrowing *job)
{
    for (size_t t = 0; t < job->token_count; t++)
        for (size_t row = 0; row < job->rank; row++)
            job->tokens[t].low_R[row] = narrow_row(job, &job->tokens[t], row);
}

static void widen(const dn_widening *job)
{
    size_t panel_bytes = PANEL_ROWS * job->rank * dn_float_bytes(job->type);
    for (size_t t = 0; t < job->tokens; t++)
        for (size_t row = 0; row < job->panel_count * PANEL_ROWS; row++)
            for (size_t r = 0; r < job->rank; r++)
                job->sums[t * job->sums_stride + row] +=
                    job->low[t * job->low_stride + r] *
                    dn_load_float(job->up + row / PANEL_ROWS * panel_bytes,
                                  dn_panel_index(job->type, PANEL_ROWS, row % PANEL_ROWS, r),
                                  job->type);
}

dn_low_rank_kernels dn_portable_low_rank_kernels(void)
{
    return (dn_low_rank_kernels){narrow, widen};
}
