#include "executor/cpu/residual.h"

enum { ROWS_PER_TASK = 8 };

static const dn_mesh *mesh_of(const dn_workspace *work)
{
    return &work->packed->mesh;
}

static size_t row_bytes(const dn_workspace *work)
{
    return work->model->width * sizeof(float);
}

void dn_residual_lay_out(dn_workspace *work, dn_arena *arena)
{
    size_t T = work->limits.tokens, slices = mesh_of(work)->slices;
    work->residual_TD = dn_arena_take(arena, T, row_bytes(work));
    dn_slicing slicing = {0};
    if (slices > 1) {
        slicing.partial_TD = dn_arena_take(arena, T, row_bytes(work));
        slicing.received = dn_arena_take(arena, T + slices * slices, row_bytes(work));
        slicing.transfers = dn_arena_take(arena, 2 * slices, sizeof(dn_transfer));
    }
    work->slicing = dn_arena_take(arena, 1, sizeof slicing);
    if (work->slicing)
        *work->slicing = slicing;
}

static dn_range rows_of(const dn_workspace *work, size_t slice, bool split)
{
    return split ? dn_share(work->tokens, mesh_of(work)->slices, slice)
                 : (dn_range){0, work->tokens};
}

static dn_transfer transfer_rows(const dn_workspace *work, size_t slice, float *x_TD, dn_range rows,
                                 bool outgoing)
{
    const dn_mesh *mesh = mesh_of(work);
    return (dn_transfer){dn_mesh_rank(mesh, mesh->stage, mesh->replica, slice),
                         x_TD + rows.first * work->model->width, rows.count * row_bytes(work),
                         outgoing};
}

static void all_gather(const dn_workspace *work, float *x_TD)
{
    const dn_mesh *mesh = mesh_of(work);
    dn_transfer *transfers = work->slicing->transfers, *next = transfers;
    for (size_t turn = 1; turn < mesh->slices; turn++) {
        size_t slice = (mesh->slice + turn) % mesh->slices;
        *next++ = transfer_rows(work, slice, x_TD, rows_of(work, slice, true), false);
        *next++ = transfer_rows(work, slice, x_TD, rows_of(work, mesh->slice, true), true);
    }
    dn_exchange(transfers, (size_t)(next - transfers));
    dn_lap(work->compute->profile, DN_OP_EXCHANGE);
}

void dn_gather_residual(const dn_workspace *work)
{
    if (work->slicing->scattered)
        all_gather(work, work->residual_TD);
    work->slicing->scattered = false;
}

typedef struct {
    const dn_workspace *work;
    dn_range rows;
    dn_norm norm;
    float *out_TD;
} job;

static void normalize_rows(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *part = context;
    const dn_workspace *work = part->work;
    size_t D = work->model->width;
    for (size_t t = part->rows.first + begin; t < part->rows.first + end; t++)
        dn_normalize(work, part->norm, part->out_TD + t * D, work->residual_TD + t * D, D);
}

void dn_normalize_residual(const dn_workspace *work, dn_norm norm, float *out_TD)
{
    job part = {work, rows_of(work, mesh_of(work)->slice, work->slicing->scattered), norm, out_TD};
    dn_pool_for(work->compute->pool, part.rows.count, ROWS_PER_TASK, normalize_rows, &part);
    dn_lap(work->compute->profile, DN_OP_NORMS);
    if (work->slicing->scattered)
        all_gather(work, out_TD);
}

dn_operand dn_feed_residual(const dn_workspace *work, dn_norm norm)
{
    const dn_model *model = work->model;
    dn_operand input = dn_workspace_operand(work, work->input, work->tokens, model->width);
    if (work->slicing->scattered) {
        dn_normalize_residual(work, norm, work->slicing->partial_TD);
        dn_feed_rows(work, &input, work->slicing->partial_TD, model->width, DN_NO_NORM);
    } else {
        dn_feed_rows(work, &input, work->residual_TD, model->width, norm);
    }
    dn_lap(work->compute->profile, DN_OP_NORMS);
    return input;
}

float *dn_begin_sum(const dn_workspace *work)
{
    if (mesh_of(work)->slices == 1)
        return work->residual_TD;
    memset(work->slicing->partial_TD, 0, work->tokens * row_bytes(work));
    return work->slicing->partial_TD;
}

/* Where another slice's part of this rank's rows arrives. */
static dn_range received_rows(const dn_workspace *work, size_t slice, dn_range own)
{
    return (dn_range){(slice - (slice > mesh_of(work)->slice)) * own.count, own.count};
}

static void add_parts(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *sum = context;
    const dn_workspace *work = sum->work;
    const dn_mesh *mesh = mesh_of(work);
    size_t D = work->model->width, first = sum->rows.first + begin;
    for (size_t slice = 0; slice < mesh->slices; slice++) {
        const float *part = slice == mesh->slice
                                ? work->slicing->partial_TD + first * D
                                : work->slicing->received +
                                      (received_rows(work, slice, sum->rows).first + begin) * D;
        work->compute->kernels.blend(work->residual_TD + first * D, 1, part, 1, (end - begin) * D);
    }
}

void dn_end_sum(const dn_workspace *work)
{
    const dn_mesh *mesh = mesh_of(work);
    dn_slicing *slicing = work->slicing;
    if (mesh->slices == 1)
        return;
    /* Sending whole parts takes one hop in place of two, and between two ranks no more bytes. */
    bool split = work->tokens >= mesh->slices && (mesh->splits_tokens || mesh->slices > 2);
    job sum = {work, rows_of(work, mesh->slice, split)};
    dn_transfer *next = slicing->transfers;
    for (size_t turn = 1; turn < mesh->slices; turn++) {
        size_t slice = (mesh->slice + turn) % mesh->slices;
        *next++ = transfer_rows(work, slice, slicing->received,
                                received_rows(work, slice, sum.rows), false);
        *next++ =
            transfer_rows(work, slice, slicing->partial_TD, rows_of(work, slice, split), true);
    }
    dn_exchange(slicing->transfers, (size_t)(next - slicing->transfers));
    dn_pool_for(work->compute->pool, sum.rows.count, ROWS_PER_TASK, add_parts, &sum);
    dn_lap(work->compute->profile, DN_OP_EXCHANGE);
    slicing->scattered = split;
    if (!mesh->splits_tokens)
        dn_gather_residual(work);
}

void dn_add_to_residual(const dn_workspace *work, dn_linear linear, dn_operand input,
                        dn_operation operation)
{
    dn_product product =
        dn_linear_to_rows(work, linear, input, dn_begin_sum(work), work->model->width);
    product.add = true;
    dn_multiply_all(&work->multiplier, &product, 1);
    dn_lap(work->compute->profile, operation);
    dn_end_sum(work);
}
