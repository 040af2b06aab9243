#include "executor/cpu/embedding.h"

#include "executor/cpu/residual.h"

typedef struct {
    const dn_workspace *work;
    float *x_TD;
    size_t addend;
} job;

static const float *embedded_row(const dn_workspace *work, size_t token)
{
    return work->step->embeddings + token * dn_embedding_width(work->model);
}

/* A token's embedding is on one slice, and the others add zeros. */
static void embed_token(const dn_workspace *work, size_t t, float *x_D)
{
    const dn_model *model = work->model;
    const dn_packed_model *packed = work->packed;
    size_t token = (size_t)work->step->token_T[t];
    if (work->step->token_T[t] != DN_EMBEDDED_TOKEN) {
        if (packed->mesh.slices == 1 || dn_range_has(model->own_vocab, token))
            dn_matrix_read_row(packed->embedding, token - model->own_vocab.first, x_D);
        if (model->embedding_scale != 0)
            dn_scale_floats(work, x_D, model->embedding_scale, model->width);
    } else if (packed->mesh.slice == 0) {
        memcpy(x_D, embedded_row(work, t), model->width * sizeof *x_D);
    }
}

static void add_lookups(const dn_workspace *work, size_t t, float *x_D, float *row_D)
{
    const dn_encoding *encoding = &work->model->encoding;
    for (size_t i = 0; i < encoding->lookup_count; i++) {
        dn_lookup lookup = work->step->lookups_TL[t * encoding->lookup_count + i];
        dn_matrix_read_row(&work->packed->weights[encoding->lookups[i]].matrix, lookup.row, row_D);
        work->compute->kernels.blend(x_D, 1, row_D, lookup.factor, work->model->width);
    }
}

static void embed_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const job *all = context;
    const dn_workspace *work = all->work;
    for (size_t t = begin; t < end; t++) {
        float *x_D = all->x_TD + t * work->model->width;
        if (!work->model->encoding.patches.matrix)
            embed_token(work, t, x_D);
        add_lookups(work, t, x_D, dn_thread_row(work, thread));
    }
}

void dn_embed(const dn_workspace *work)
{
    static const dn_branch plain;
    const dn_model *model = work->model;
    memset(work->residual_TD, 0, work->tokens * model->width * sizeof(float));
    if (model->encoding.patches.matrix) {
        size_t width = dn_embedding_width(model);
        dn_operand patches = dn_workspace_operand(work, work->input, work->tokens, width);
        dn_feed_rows(work, &patches, work->step->embeddings, width, DN_NO_NORM);
        dn_add_to_residual(work, &plain, model->encoding.patches, patches, DN_OP_EMBEDDING);
    }
    dn_output_sum sum = dn_begin_sum(work, &plain);
    dn_pool_for(work->compute->pool, work->tokens, DN_PAGE_TOKENS, embed_rows,
                &(job){work, sum.rows_TD});
    dn_lap(work->compute->profile, DN_OP_EMBEDDING);
    dn_end_sum(work, sum);
}

static void add_to_rows(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *all = context;
    const dn_workspace *work = all->work;
    size_t D = work->model->width;
    for (size_t t = begin; t < end; t++)
        if (work->step->token_T[t] == DN_EMBEDDED_TOKEN)
            work->compute->kernels.blend(all->x_TD + t * D, 1,
                                         embedded_row(work, t) + all->addend * D, 1, D);
}

void dn_add_addend(const dn_workspace *work, size_t addend)
{
    dn_pool_for(work->compute->pool, work->tokens, DN_PAGE_TOKENS, add_to_rows,
                &(job){work, work->residual_TD, addend});
    dn_lap(work->compute->profile, DN_OP_EMBEDDING);
}
