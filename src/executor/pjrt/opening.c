/* Sizes a model, builds all its programs, and loads it. */
#include "executor/pjrt/device.h"
#include "executor/pjrt/state.h"

#include <assert.h>
#include <stdlib.h>

/* A window's logits, two rounds of adjusting them, and the next step's. */
enum { LOGIT_COPIES = 4 };
/* A step's states, and the next step's or their parts. */
enum { STATE_COPIES = 2 };

/* The size of a pool is part of a program's text, and so of its key on disk. A host's free memory
 * differs from start to start, but pages and slots that nobody writes cost it nothing. */
static size_t steady_size(const dn_executor_setup *setup, size_t wanted)
{
    size_t size = 1;
    while (size < wanted)
        size *= 2;
    return setup->device->is_host ? size : wanted;
}

/* The most that a step of a model without a head gives. */
static size_t state_floats(const dn_pjrt_state *self)
{
    const dn_model *model = dn_pjrt_target(self);
    size_t rows = dn_graph_rows(self->graph, self->setup.limits.tokens);
    return rows / dn_max(model->encoding.merged, 1) * dn_state_width(model);
}

/* Close it also after a failure. */
static dunlin_status create(const dn_executor_setup *setup, dn_pjrt_state **created,
                            dn_footprint *footprint, dunlin_error *error)
{
    dn_pjrt_state *self = *created = calloc(1, sizeof *self);
    if (!self)
        return dn_fail_memory(error);
    bool is_host = setup->device->is_host;
    self->setup = *setup;
    self->setup.pages = steady_size(setup, setup->pages);
    self->setup.slots = steady_size(setup, setup->slots);
    DN_TRY(dn_graph_create(&self->setup, is_host, &self->graph, error));
    *footprint = (dn_footprint){0};
    dn_graph_footprint(self->graph, footprint);
    footprint->kernels = "xla";

    size_t weight_bytes = footprint->weight_bytes[DN_TARGET];
    size_t least = dn_graph_least_rows(self->graph);
    self->tokens = dn_token_buckets(setup->limits.tokens, weight_bytes, least);
    const dn_model *target = dn_pjrt_target(self);
    self->rows = dn_gives_states(target)
                     ? dn_state_buckets(setup->limits.tokens)
                     : dn_row_buckets(setup->limits.tokens, weight_bytes, least, is_host);
    self->base = (dn_executor){.kind = setup->device->kind,
                               .window_rows = dn_largest_bucket(&self->rows),
                               .runs_ahead = setup->mesh.stages == 1 && !dn_merges_rows(target)};
    size_t floats = dn_gives_states(target) ? STATE_COPIES * state_floats(self)
                                            : LOGIT_COPIES * self->base.window_rows * target->vocab;
    footprint->work_bytes = dn_size_sum(footprint->work_bytes, floats * sizeof(float));
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_plan(const dn_executor_setup *setup, dn_footprint *footprint,
                           dunlin_error *error)
{
    dn_executor_setup sized = *setup;
    sized.pages = sized.slots = 1;
    dn_pjrt_state *self;
    dunlin_status status = create(&sized, &self, footprint, error);
    dn_pjrt_close((dn_executor *)self);
    return status;
}

static dunlin_status add_passes(dn_pjrt_state *self, dn_which_model model, dn_pass_kind kind,
                                const dn_buckets *buckets, dn_built_pass *passes,
                                dunlin_error *error)
{
    /* The largest take longest to compile, so they start first. */
    for (size_t i = buckets->count; i-- > 0;) {
        DN_TRY(dn_graph_pass(self->graph, model, kind, buckets->sizes[i], &passes[i].pass, error));
        DN_TRY(dn_pass_add_programs(&passes[i], &self->programs, error));
    }
    return DUNLIN_OK;
}

static dunlin_status add_model(dn_pjrt_state *self, dn_which_model which, dunlin_error *error)
{
    const dn_executor_setup *setup = &self->setup;
    dn_model_programs *own = &self->models[which];
    DN_TRY(add_passes(self, which, DN_FORWARD_PASS, &self->tokens, own->forward, error));
    if (setup->mesh.stage > 0 || dn_merges_rows(setup->models[which].model))
        return DUNLIN_OK;
    if (which == DN_TARGET && setup->mesh.stages > 1)
        DN_TRY(add_passes(self, which, DN_RESUME_PASS, &self->tokens, self->resume, error));
    if (setup->models[which].model->features.block_size)
        DN_TRY(add_passes(self, which, DN_CONTEXT_PASS, &self->tokens, self->context, error));
    DN_TRY(add_passes(self, which, DN_HEAD_PASS, &self->rows, own->head, error));
    if (dn_gives_states(setup->models[which].model))
        return DUNLIN_OK;
    const int32_t *token_V = setup->models[which].model->token_V;
    size_t columns = dn_graph_logit_count(self->graph, which);
    size_t vocab = dn_min(columns, setup->models[DN_TARGET].model->vocab);
    for (size_t i = 0; i < self->rows.count; i++) {
        own->windows[i] = (dn_window_programs){
            {self->rows.sizes[i], columns, vocab, token_V != NULL, setup->limits.tokens}, token_V};
        DN_TRY(dn_window_add_programs(&own->windows[i], which == DN_DRAFT, &self->programs, error));
    }
    return DUNLIN_OK;
}

static void lay_out(dn_pjrt_state *self)
{
    const dn_executor_setup *setup = &self->setup;
    size_t columns = dn_max(self->models[DN_TARGET].windows->shape.columns,
                            self->models[DN_DRAFT].windows->shape.columns);
    size_t stream_floats = dn_graph_rows(self->graph, setup->limits.tokens) *
                           dn_max(setup->models[DN_TARGET].model->width, dn_pjrt_tap_floats(self));
    size_t result_floats = columns ? self->base.window_rows * columns : state_floats(self);
    self->staging =
        dn_arena_take(&self->arena, dn_max(result_floats, stream_floats), sizeof(float));
    self->most_steps = setup->mesh.stages + 2 * (size_t)DN_MODELS;
    self->steps = dn_arena_take(&self->arena, self->most_steps, sizeof *self->steps);
    self->samplers = dn_arena_take(&self->arena, setup->mesh.replicas, sizeof *self->samplers);
    for (size_t replica = 0; replica < setup->mesh.replicas; replica++) {
        dn_device_sampler sampler = {&self->client, replica * setup->mesh.slices};
        if (columns)
            dn_device_sampler_lay_out(&sampler, self->base.window_rows, columns, &self->arena);
        if (self->samplers)
            self->samplers[replica] = sampler;
    }
}

/* The plan could only guess what the compiler would take, and a step that finds no memory would end
 * all serving, perhaps only at the first long prompt. */
static dunlin_status require_scratch(const dn_pjrt_state *self, dunlin_error *error)
{
    size_t needed = dn_programs_scratch(&self->programs), total, spare;
    DN_TRY(dn_pjrt_memory(&self->client, &total, &spare, error));
    if (needed <= spare)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_MEMORY,
                   "a step compiled for %s needs %.2f GB of work space, but %.2f GB is left beside "
                   "the weights and the KV cache; lower max_num_batched_tokens or "
                   "gpu_memory_utilization",
                   self->setup.device->description, (double)needed / 1e9, (double)spare / 1e9);
}

dunlin_status dn_pjrt_open(const dn_executor_setup *setup, dn_executor **executor,
                           dunlin_error *error)
{
    dn_pjrt_state *self;
    dn_footprint footprint;
    dunlin_status status = create(setup, &self, &footprint, error);
    *executor = (dn_executor *)self;
    DN_TRY(status);
    self->client = ((const dn_pjrt_device *)setup->device)->client;
    assert(setup->mesh.slices * setup->mesh.replicas <= self->client.device_count);
    self->client.device_count = setup->mesh.slices * setup->mesh.replicas;

    DN_TRY(dn_programs_open(&self->client, setup->threads, &self->programs, error));
    for (dn_which_model which = 0; which < DN_MODELS; which++)
        if (dn_graph_has(self->graph, which))
            DN_TRY(add_model(self, which, error));
    if (setup->adapters.slots)
        DN_TRY(add_passes(self, DN_TARGET, DN_ADAPTER_PASS, &(dn_buckets){1, {1}}, &self->adapter,
                          error));
    DN_TRY(dn_programs_build(&self->programs, error));

    lay_out(self);
    DN_TRY(dn_arena_commit(&self->arena, "work space", error));
    lay_out(self);
    DN_TRY(
        dn_arrays_open(&self->programs, dn_graph_array_count(self->graph), &self->arrays, error));
    self->arrays.is_loading = true;
    DN_TRY(dn_graph_load(self->graph, dn_arrays_uploader(&self->arrays), error));
    self->arrays.is_loading = false;
    if (!setup->device->is_host)
        return require_scratch(self, error);
    /* XLA's CPU backend allocates a program's scratch anew for each run. */
    dn_keep_freed_memory();
    return DUNLIN_OK;
}

void dn_pjrt_close(dn_executor *executor)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    if (!self)
        return;
    for (size_t i = 0; self->steps && i < self->most_steps; i++)
        dn_pjrt_end_step(self, &self->steps[i], NULL);
    for (size_t replica = 0; self->samplers && replica < self->setup.mesh.replicas; replica++)
        dn_device_sampler_close(&self->samplers[replica]);
    dn_arrays_close(&self->arrays);
    for (size_t i = 0; i < DN_MAX_BUCKETS; i++) {
        dn_built_pass_free(&self->resume[i]);
        dn_built_pass_free(&self->context[i]);
        for (size_t which = 0; which < DN_MODELS; which++) {
            dn_built_pass_free(&self->models[which].forward[i]);
            dn_built_pass_free(&self->models[which].head[i]);
        }
    }
    dn_built_pass_free(&self->adapter);
    dn_programs_close(&self->programs);
    dn_arena_free(&self->arena);
    dn_graph_destroy(self->graph);
    free(self);
}
