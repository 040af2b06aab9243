#include "executor/cpu/cpu.h"

#include "executor/cpu/drafts/states.h"
#include "executor/cpu/encoder/encoder.h"
#include "executor/cpu/packing/adapters.h"
#include "executor/cpu/packing/loading.h"
#include "executor/cpu/packing/mapping.h"
#include "executor/cpu/recurrence/slots.h"
#include "executor/cpu/residual.h"
#include "executor/cpu/sampling/sampler.h"
#include "parallel/ranks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    dn_device base;
    dn_machine machine;
} cpu_device;

/* A ticket is the number of its model, which has one step at a time. */
typedef struct {
    dn_packed_model packed;
    dn_cache_plan cache;
    char *pages;
    dn_decoder decoder;
    dn_step step;
    size_t window; /* the first wanted row of the decoder's logits, or SIZE_MAX */
} cpu_model;

typedef struct {
    dn_executor base;
    dn_executor_setup setup;
    cpu_model models[DN_MODELS];
    size_t model_count;
    dn_encoder encoder; /* in place of the decoder of such a target */
    char *slots;        /* the target's */
    size_t slot_bytes;
    dn_draft_states states;
    dn_sampler sampler;
    dn_arena arena;
    dn_drawn results[DN_LOGIT_ROWS];
    size_t result_count;
} cpu_executor;

static dunlin_status attach(const dn_device_request *request, dn_device **device,
                            dunlin_error *error)
{
    (void)request;
    cpu_device *created = malloc(sizeof *created);
    if (!created)
        return dn_fail_memory(error);
    *created = (cpu_device){{&dn_cpu_executor, "cpu", .is_host = true}, dn_rank_machine()};
    snprintf(created->base.description, sizeof created->base.description, "%s",
             created->machine.cpu_name);
    *device = &created->base;
    return DUNLIN_OK;
}

static void detach(dn_device *device)
{
    free(device);
}

static const dn_machine *machine_of(const cpu_executor *self)
{
    return &((const cpu_device *)self->setup.device)->machine;
}

static bool encodes(const cpu_executor *self)
{
    return self->setup.models[DN_TARGET].model->encoding.is_encoder;
}

static dunlin_status as_the_models(dunlin_status status, size_t which, dunlin_error *error)
{
    if (status != DUNLIN_OK && which == DN_DRAFT)
        dn_error_prefix(error, "speculative_config");
    return status;
}

/* Close it also after a failure. */
static dunlin_status create(const dn_executor_setup *setup, cpu_executor **created,
                            dunlin_error *error)
{
    cpu_executor *self = *created = calloc(1, sizeof *self);
    if (!self)
        return dn_fail_memory(error);
    const dn_model *draft = setup->models[DN_DRAFT].model;
    self->base = (dn_executor){&dn_cpu_executor, DN_LOGIT_ROWS, .draws_on_host = true};
    self->setup = *setup;
    self->model_count = draft && dn_holds_draft(&setup->mesh) ? DN_MODELS : 1;
    for (size_t i = 0; i < self->model_count; i++) {
        cpu_model *model = &self->models[i];
        const dn_packed_model *target = i == DN_DRAFT ? &self->models[DN_TARGET].packed : NULL;
        DN_TRY(as_the_models(
            dn_packed_model_plan(&model->packed, &self->setup, machine_of(self), target, error), i,
            error));
        model->cache =
            dn_cache_plan_for(&model->packed.shard, &model->packed.compute, i == DN_DRAFT);
    }
    self->slot_bytes =
        dn_lay_out_slot(&self->models[DN_TARGET].packed.shard, setup->limits.tail, NULL);
    if (self->model_count > DN_DRAFT && draft->features.tap_count) {
        self->states = (dn_draft_states){
            draft->width, setup->models[DN_DRAFT].kv_type == DN_F32 ? DN_F32 : DN_BF16};
        self->models[DN_DRAFT].cache.page_bytes += DN_PAGE_TOKENS * dn_state_bytes(&self->states);
    }
    return DUNLIN_OK;
}

static size_t pool_bytes(const cpu_executor *self, const cpu_model *model)
{
    return self->setup.pages * model->cache.page_bytes;
}

static size_t slot_pool_bytes(const cpu_executor *self)
{
    return dn_size_product(self->setup.slots, self->slot_bytes);
}

static void close_executor(dn_executor *executor)
{
    cpu_executor *self = (cpu_executor *)executor;
    if (!self)
        return;
    for (size_t i = self->model_count; i-- > 0;) {
        dn_unmap(self->models[i].pages, pool_bytes(self, &self->models[i]));
        dn_packed_model_free(&self->models[i].packed);
    }
    dn_unmap(self->slots, slot_pool_bytes(self));
    dn_arena_free(&self->arena);
    free(self);
}

static void lay_out(cpu_executor *self)
{
    const dn_executor_setup *setup = &self->setup;
    const dn_model *draft = setup->models[DN_DRAFT].model;
    const dn_features *reader = draft && draft->features.tap_count ? &draft->features : NULL;
    if (encodes(self)) {
        const cpu_model *model = &self->models[DN_TARGET];
        dn_encoder_lay_out(&self->encoder, &model->packed, setup->limits, &model->cache,
                           model->pages, &self->arena);
        return;
    }
    for (size_t i = 0; i < self->model_count; i++) {
        cpu_model *model = &self->models[i];
        dn_decoder_lay_out(&model->decoder,
                           (dn_decoder_setup){&model->packed, setup->limits, model->cache,
                                              model->pages, self->slots,
                                              i == DN_TARGET ? reader : NULL},
                           &self->arena);
    }
    dn_packed_adapters_lay_out(&self->models[DN_TARGET].packed, &self->arena);
    size_t state_bytes = self->states.width * sizeof(float);
    self->states.fed_back = dn_arena_take(&self->arena, setup->limits.spans, state_bytes);
    self->states.states_TD = dn_arena_take(&self->arena, setup->limits.tokens, state_bytes);
    if (dn_mesh_leads(&setup->mesh))
        dn_sampler_lay_out(&self->sampler, &self->models[DN_TARGET].packed.compute.kernels,
                           setup->threads, setup->models[DN_TARGET].model->vocab, &self->arena);
}

static size_t spillable_bytes(const dn_packed_model *packed)
{
    size_t layers = dn_count_blocks(&packed->shard, packed->shard.own_layers, DN_EXPERTS_BLOCK);
    return layers ? packed->expert_bytes - packed->expert_bytes / layers : 0;
}

static dn_footprint footprint_of(cpu_executor *self)
{
    const dn_packed_model *target = &self->models[DN_TARGET].packed;
    lay_out(self);
    dn_footprint footprint = {
        .work_bytes = self->arena.used,
        .slot_bytes = self->slot_bytes,
        .token_bytes[DN_DRAFT] = dn_state_bytes(&self->states),
        .needs_check = target->compute.kernels.needs_check,
        .spillable_bytes = spillable_bytes(target),
        .maps_weights = dn_will_map_weights(target),
        .weight_place = dn_place_of_weights(target),
        .expert_bytes = target->expert_bytes,
        .kernels = target->compute.kernels.name,
        .feed = target->compute.mostly_integers       ? "int8"
                : target->compute.feed == DN_FEED_F32 ? "f32"
                                                      : "bf16",
    };
    memcpy(footprint.part_bytes, target->part_bytes, sizeof footprint.part_bytes);
    for (size_t i = 0; i < self->model_count; i++) {
        footprint.weight_bytes[i] = self->models[i].packed.bytes;
        footprint.page_bytes = dn_size_sum(footprint.page_bytes, self->models[i].cache.page_bytes);
        footprint.token_bytes[i] += self->models[i].cache.bytes_per_token;
    }
    return footprint;
}

static dunlin_status plan(const dn_executor_setup *setup, dn_footprint *footprint,
                          dunlin_error *error)
{
    cpu_executor *self;
    dunlin_status status = create(setup, &self, error);
    if (status == DUNLIN_OK)
        *footprint = footprint_of(self);
    close_executor((dn_executor *)self);
    return status;
}

static dunlin_status map_pool(char **pool, size_t bytes, const char *purpose, dunlin_error *error)
{
    *pool = dn_map(bytes);
    return *pool ? DUNLIN_OK
                 : dn_fail(error, DUNLIN_ERROR_MEMORY,
                           "cannot reserve %.2f GB of memory for %s; lower kv_cache_memory_bytes",
                           (double)bytes / 1e9, purpose);
}

static dunlin_status open_executor(const dn_executor_setup *setup, dn_executor **executor,
                                   dunlin_error *error)
{
    cpu_executor *self;
    dunlin_status status = create(setup, &self, error);
    *executor = (dn_executor *)self;
    DN_TRY(status);
    for (size_t i = 0; i < self->model_count; i++) {
        cpu_model *model = &self->models[i];
        DN_TRY(as_the_models(dn_packed_model_load(&model->packed, error), i, error));
        DN_TRY(map_pool(&model->pages, pool_bytes(self, model), "the KV cache", error));
    }
    if (self->slot_bytes)
        DN_TRY(map_pool(&self->slots, slot_pool_bytes(self), "recurrent states", error));
    if (self->states.width) {
        const cpu_model *draft = &self->models[DN_DRAFT];
        self->states.page_bytes = draft->cache.page_bytes;
        self->states.in_first_page =
            draft->pages + draft->cache.page_bytes - DN_PAGE_TOKENS * dn_state_bytes(&self->states);
    }
    self->base.compacted = self->models[DN_TARGET].packed.compacted;
    lay_out(self);
    DN_TRY(dn_arena_commit(&self->arena, "work space", error));
    lay_out(self);
    return DUNLIN_OK;
}

static void copy_stream(const cpu_model *model, const dn_stream *to, const dn_stream *from,
                        size_t rows)
{
    size_t row_bytes = model->packed.shard.width * sizeof(float);
    const dn_features *reader = model->decoder.reader;
    memcpy(to->residual_TD, from->residual_TD, rows * row_bytes);
    if (reader)
        memcpy(to->taps, from->taps, model->step.token_count * reader->tap_count * row_bytes);
}

static dn_stream stream_of(const cpu_model *model)
{
    return (dn_stream){model->decoder.work.residual_TD, model->decoder.taps};
}

static void begin(cpu_model *model, const dn_step *step, const dn_stream *stream, size_t rows)
{
    model->step = *step;
    model->window = SIZE_MAX;
    dn_stream own = stream_of(model);
    if (stream)
        copy_stream(model, &own, stream, rows);
}

static void keep_states(cpu_executor *self, const dn_step *step)
{
    if (!self->states.width)
        return;
    dn_draft_states_keep(&self->states, &self->models[DN_DRAFT].decoder, step,
                         self->models[DN_TARGET].decoder.taps);
    dn_lap(self->setup.profile, DN_OP_DRAFTING);
}

static dunlin_status launch(dn_executor *executor, dn_which_model which, const dn_step *step,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    (void)error;
    cpu_executor *self = (cpu_executor *)executor;
    cpu_model *model = &self->models[which];
    const dn_features *features = &model->packed.shard.features;
    bool feeds_back = features->tap_count && !features->block_size;
    *ticket = which;
    begin(model, step, entering, step->token_count);
    if (encodes(self)) {
        dn_encoder_begin(&self->encoder, &model->step);
        if (!model->packed.shard.encoding.patches.matrix)
            dn_encoder_advance(&self->encoder, INFINITY);
        return DUNLIN_OK;
    }
    if (feeds_back || step->context_only) {
        dn_draft_states_gather(&self->states, step);
        model->step.embeddings = self->states.states_TD;
    }
    dn_decoder_forward(&model->decoder, &model->step);
    if (feeds_back)
        dn_draft_states_feed_back(&self->states, &model->decoder, step);
    if (which == DN_TARGET && self->setup.mesh.stages == 1)
        keep_states(self, step);
    return DUNLIN_OK;
}

static dunlin_status start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error)
{
    (void)replica;
    (void)error;
    cpu_executor *self = (cpu_executor *)executor;
    cpu_model *model = &self->models[ticket];
    const dn_model *whole = self->setup.models[ticket].model;
    dn_logit_rows rows = {
        model->decoder.logits, dn_logit_stride(whole), draws->row - draws->row % DN_LOGIT_ROWS,
        dn_min(whole->vocab, self->setup.models[DN_TARGET].model->vocab), whole->token_V};
    if (model->window != rows.first_row)
        dn_decoder_own_logits(&model->decoder, rows.first_row,
                              dn_min(DN_LOGIT_ROWS, model->step.wanted_count - rows.first_row),
                              rows.logits, rows.stride);
    model->window = rows.first_row;
    dn_sampler_draw(&self->sampler, self->setup.pool, rows, draws, count, self->results);
    self->result_count = count;
    return DUNLIN_OK;
}

static dunlin_status finish_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                  dn_drawn *results, dunlin_error *error)
{
    (void)ticket;
    (void)replica;
    (void)error;
    const cpu_executor *self = (cpu_executor *)executor;
    memcpy(results, self->results, self->result_count * sizeof *results);
    return DUNLIN_OK;
}

static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    (void)replica;
    (void)error;
    cpu_model *model = &((cpu_executor *)executor)->models[ticket];
    dn_decoder_own_logits(&model->decoder, rows.first, rows.count, logits, stride);
    return DUNLIN_OK;
}

static dunlin_status read_states(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 float *states, dunlin_error *error)
{
    (void)replica;
    (void)error;
    cpu_executor *self = (cpu_executor *)executor;
    const cpu_model *model = &self->models[ticket];
    if (encodes(self))
        dn_encoder_read_states(&self->encoder, states);
    else
        dn_read_final_rows(&model->decoder.work, model->step.wanted_count, states);
    return DUNLIN_OK;
}

static dunlin_status advance(dn_executor *executor, dn_ticket ticket, double seconds, bool *done,
                             dunlin_error *error)
{
    (void)ticket;
    (void)error;
    cpu_executor *self = (cpu_executor *)executor;
    *done = !encodes(self) || dn_encoder_advance(&self->encoder, seconds);
    return DUNLIN_OK;
}

static dunlin_status read_stream(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error)
{
    (void)error;
    const cpu_executor *self = (cpu_executor *)executor;
    const cpu_model *model = &self->models[ticket];
    bool is_last = self->setup.mesh.stage + 1 == self->setup.mesh.stages;
    dn_stream own = stream_of(model);
    copy_stream(model, leaving, &own, is_last ? model->step.wanted_count : model->step.token_count);
    return DUNLIN_OK;
}

static dunlin_status resume(dn_executor *executor, const dn_step *step, const dn_stream *returned,
                            dn_ticket *ticket, dunlin_error *error)
{
    (void)error;
    cpu_executor *self = (cpu_executor *)executor;
    *ticket = DN_TARGET;
    begin(&self->models[DN_TARGET], step, returned, step->wanted_count);
    keep_states(self, step);
    return DUNLIN_OK;
}

static dunlin_status retire(dn_executor *executor, dn_ticket ticket, dunlin_error *error)
{
    (void)executor;
    (void)ticket;
    (void)error;
    return DUNLIN_OK;
}

static void discard_pages(dn_executor *executor, size_t replica, dn_range pages)
{
    (void)replica;
    const cpu_executor *self = (cpu_executor *)executor;
    for (const cpu_model *model = self->models; model < self->models + self->model_count; model++)
        dn_discard(model->pages + pages.first * model->cache.page_bytes,
                   pages.count * model->cache.page_bytes);
}

static void discard_slots(dn_executor *executor, size_t replica, dn_range slots)
{
    (void)replica;
    const cpu_executor *self = (cpu_executor *)executor;
    if (self->slots)
        dn_discard(self->slots + slots.first * self->slot_bytes, slots.count * self->slot_bytes);
}

static dunlin_status set_adapter(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                 dunlin_error *error)
{
    (void)error;
    dn_packed_adapters_set(&((cpu_executor *)executor)->models[DN_TARGET].packed, slot, adapter);
    return DUNLIN_OK;
}

static dunlin_status measure(dn_executor *executor, dn_device_limits *limits, dunlin_error *error)
{
    const cpu_executor *self = (cpu_executor *)executor;
    return dn_compute_limits(&self->models[DN_TARGET].packed.compute,
                             machine_of(self)->last_cache_bytes, &limits->bytes_per_s,
                             &limits->flops_per_s, error);
}

const dn_executor_kind dn_cpu_executor = {
    .attach = attach,
    .detach = detach,
    .plan = plan,
    .open = open_executor,
    .close = close_executor,
    .launch = launch,
    .start_draws = start_draws,
    .finish_draws = finish_draws,
    .read_logits = read_logits,
    .read_states = read_states,
    .advance = advance,
    .read_stream = read_stream,
    .resume = resume,
    .retire = retire,
    .discard_pages = discard_pages,
    .discard_slots = discard_slots,
    .set_adapter = set_adapter,
    .measure = measure,
};
