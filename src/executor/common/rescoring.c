#include "executor/common/rescoring.h"

#include "executor/cpu/sampling/sampler.h"

#include <stdlib.h>

enum { ROWS = 32 }; /* read at once */

struct dn_rescorer {
    dn_kernels kernels;
    dn_sampler sampler;
    dn_pool *pool;
    dn_logit_rows rows;
    dn_arena arena;
};

static void lay_out(dn_rescorer *self, size_t threads)
{
    dn_sampler_lay_out(&self->sampler, &self->kernels, threads, self->rows.vocab, &self->arena);
    self->rows.logits = dn_arena_take(&self->arena, ROWS, self->rows.stride * sizeof(float));
}

dunlin_status dn_rescorer_create(size_t vocab, dn_pool *pool, size_t threads,
                                 dn_rescorer **rescorer, dunlin_error *error)
{
    dn_rescorer *self = malloc(sizeof *self);
    if (!self)
        return dn_fail_memory(error);
    *self = (dn_rescorer){.pool = pool,
                          .rows = {.stride = dn_round_up(vocab, DN_BLOCK), .vocab = vocab}};
    lay_out(self, threads);
    dunlin_status status =
        dn_kernels_for(dn_machine_probe().features, getenv("DUNLIN_ISA"), &self->kernels, error);
    if (status == DUNLIN_OK)
        status = dn_arena_commit(&self->arena, "logits", error);
    if (status != DUNLIN_OK) {
        free(self);
        return status;
    }
    lay_out(self, threads);
    *rescorer = self;
    return DUNLIN_OK;
}

void dn_rescorer_free(dn_rescorer *rescorer)
{
    if (rescorer)
        dn_arena_free(&rescorer->arena);
    free(rescorer);
}

/* Those from *next on whose rows can be read together. */
static dunlin_status rescore_some(dn_rescorer *self, dn_finished_draws all, size_t *next,
                                  dunlin_error *error)
{
    dn_draw draws[ROWS];
    dn_drawn results[ROWS];
    size_t places[ROWS], count = 0;
    for (; *next < all.count && (!count || all.draws[*next].row < draws->row + ROWS); ++*next) {
        if (dn_has_usual_scores(&all.draws[*next]) || all.results[*next].token < 0 ||
            !all.results[*next].is_number)
            continue;
        draws[count] = all.draws[*next];
        draws[count].given = all.results[*next].token;
        places[count++] = *next;
    }
    if (count == 0)
        return DUNLIN_OK;
    dn_range rows = {draws->row, draws[count - 1].row + 1 - draws->row};
    DN_TRY(all.executor->kind->read_logits(all.executor, all.ticket, all.replica, rows,
                                           self->rows.logits, self->rows.stride, error));
    self->rows.first_row = rows.first;
    dn_sampler_draw(&self->sampler, self->pool, self->rows, draws, count, results);
    for (size_t i = 0; i < count; i++)
        all.results[places[i]] = results[i];
    return DUNLIN_OK;
}

dunlin_status dn_rescore(dn_rescorer *rescorer, dn_finished_draws finished, dunlin_error *error)
{
    for (size_t next = 0; next < finished.count;)
        DN_TRY(rescore_some(rescorer, finished, &next, error));
    return DUNLIN_OK;
}
