/* Whole steps of encoders in published shapes, which run only when they are asked for. */
#include "bench.h"
#include "executor/cpu/cpu.h"
#include "quant/source.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_LAYERS = 6, MOST_WEIGHTS = 16 * MOST_LAYERS + 8, VOCAB = 30000, MOST_SPANS = 256 };

typedef struct {
    const char *name;
    size_t layers, width, heads, hidden;
    size_t tokens, shortest, longest; /* of the step, and of its sequences */
} shape;

static const shape SHAPES[] = {
    {"minilm/query", 6, 384, 12, 1536, 12, 12, 12},
    {"minilm/short", 6, 384, 12, 1536, 2048, 8, 40},
    {"minilm/mixed", 6, 384, 12, 1536, 2048, 8, 256},
    {"smolvlm/tile", 2, 768, 12, 3072, 1024, 1024, 1024},
    {"qwen-vl/image", 1, 1152, 16, 4304, 2048, 2048, 2048},
};

typedef struct {
    dn_model model;
    dn_layer layers[MOST_LAYERS];
    dn_weight weights[MOST_WEIGHTS];
    dn_weight_source sources[MOST_WEIGHTS];
    dn_weight_form forms[MOST_WEIGHTS];
    dn_weight_rows rows[MOST_WEIGHTS];
    float *values; /* of every weight */
    dn_step step;
    dn_executor *executor;
    float *states;
} encoder;

static void require(dunlin_status status, const dunlin_error *error)
{
    if (status == DUNLIN_OK)
        return;
    fprintf(stderr, "bench_kernels: %s\n", error->message);
    exit(EXIT_FAILURE);
}

static dn_weight_id add_weight(encoder *own, dn_weight_role role, size_t rows, size_t columns)
{
    size_t id = own->model.weight_count++;
    own->forms[id] = (dn_weight_form){rows, columns, .type = DN_F32, .format = "f32"};
    own->rows[id] = (dn_weight_rows){0, rows, own->values};
    own->sources[id] = (dn_weight_source){.form = &own->forms[id], .all_rows = &own->rows[id]};
    own->weights[id] = (dn_weight){{0, rows}, {0, columns}, role, .source = &own->sources[id]};
    return (dn_weight_id)id;
}

static dn_linear add_linear(encoder *own, dn_weight_role role, size_t rows, size_t columns)
{
    dn_weight_id matrix = add_weight(own, role, rows, columns);
    return (dn_linear){matrix, add_weight(own, DN_WEIGHT_BIAS, rows, 1)};
}

static dn_norm add_norm(encoder *own)
{
    dn_weight_id weight = add_weight(own, DN_WEIGHT_NORM, own->model.width, 1);
    return (dn_norm){weight, 1e-6F, add_weight(own, DN_WEIGHT_BIAS, own->model.width, 1)};
}

static void describe(encoder *own, const shape *form)
{
    size_t D = form->width, F = form->hidden;
    bool is_text = form->shortest < 1024;
    own->model = (dn_model){VOCAB, D, form->longest, own->weights, 1, own->layers, form->layers};
    own->model.encoding = (dn_encoding){true, .norms_replace_stream = is_text};
    own->model.embedding = add_weight(own, DN_WEIGHT_EMBEDDING, VOCAB, D);
    own->model.final_norm = add_norm(own);
    for (dn_layer *layer = own->layers; layer < own->layers + form->layers; layer++) {
        dn_attention_block heads = {form->heads, form->heads, D / form->heads,
                                    .sight = DN_SEES_OWN_SPAN, .scale = 1};
        dn_linear *inputs[] = {&heads.query, &heads.key, &heads.value};
        for (size_t i = 0; i < DN_COUNT(inputs); i++)
            *inputs[i] = add_linear(own, DN_WEIGHT_INTO_ATTENTION, D, D);
        heads.output = add_linear(own, DN_WEIGHT_OUTPUT, D, D);
        dn_mlp_block mlp = {{is_text ? DN_GELU : DN_GELU_TANH}};
        mlp.weights.up = add_linear(own, DN_WEIGHT_GATE_UP, F, D);
        mlp.weights.down = add_linear(own, DN_WEIGHT_DOWN, D, F);
        layer->blocks[0] = (dn_model_block){DN_NORM_BLOCK, .norm = add_norm(own)};
        layer->blocks[1] = (dn_model_block){DN_ATTENTION_BLOCK, .attention = heads};
        layer->blocks[2] = (dn_model_block){DN_NORM_BLOCK, .norm = add_norm(own)};
        layer->blocks[3] = (dn_model_block){DN_MLP_BLOCK, .mlp = mlp};
        layer->block_count = 4;
    }
}

/* Returns its multiply-adds. */
static double fill_step(dn_step *step, const shape *form)
{
    double D = (double)form->width, pairs = 0;
    while (step->token_count < form->tokens) {
        size_t length =
            form->shortest + dn_mix(step->span_count) % (form->longest - form->shortest + 1);
        length = dn_min(length, form->tokens - step->token_count);
        step->spans[step->span_count++] = (dn_span){(uint32_t)step->token_count, (uint32_t)length,
                                                    .first_page = (uint32_t)step->page_count};
        for (size_t i = 0; i < dn_pages_for(length); i++, step->page_count++)
            step->pages[step->page_count] = (uint32_t)step->page_count;
        step->token_count += length;
        pairs += (double)(length * length);
    }
    for (; step->wanted_count < form->tokens; step->wanted_count++) {
        step->wanted[step->wanted_count] = (uint32_t)step->wanted_count;
        step->token_T[step->wanted_count] = (int32_t)(dn_mix(step->wanted_count) % VOCAB);
    }
    return (double)form->layers * 2 * D *
           (pairs + (double)form->tokens * (2 * D + (double)form->hidden));
}

static void run(void *context, size_t turn)
{
    (void)turn;
    encoder *own = context;
    const dn_executor_kind *kind = own->executor->kind;
    dunlin_error error;
    dn_ticket ticket;
    require(kind->launch(own->executor, DN_TARGET, &own->step, NULL, &ticket, &error), &error);
    require(kind->read_states(own->executor, ticket, 0, own->states, &error), &error);
    require(kind->retire(own->executor, ticket, &error), &error);
}

static const char *find_fault(encoder *own)
{
    dn_step whole = own->step;
    size_t rows = whole.spans[0].tokens, bytes = rows * own->model.width * sizeof(float);
    run(own, 0);
    void *together = memcpy(bench_allocate(bytes), own->states, bytes);
    own->step.span_count = 1;
    own->step.token_count = own->step.wanted_count = rows;
    run(own, 0);
    own->step = whole;
    bool same = memcmp(together, own->states, bytes) == 0 && isfinite(own->states[0]);
    free(together);
    return same ? NULL : "a sequence differs when it is alone";
}

static void time_step(bench *self, const char *name, const shape *form, dn_dtype dtype)
{
    encoder *own = bench_allocate(sizeof *own);
    size_t values = VOCAB * form->width;
    own->values = bench_allocate(values * sizeof(float));
    own->states = bench_allocate(form->tokens * form->width * sizeof(float));
    for (size_t i = 0; i < values; i++)
        own->values[i] = bench_random(i) / 16;
    describe(own, form);

    dunlin_error error;
    dn_arena arena = {0};
    dn_profile profile = {0};
    dn_executor_setup setup = {.models = {{&own->model, .dtype = dtype,
                                           .kv_type = dtype == DN_DTYPE_AUTO ? DN_BF16 : DN_F32}},
                               .mesh = DN_ONE_RANK,
                               .limits = {form->tokens, MOST_SPANS, form->longest},
                               .threads = self->compute.threads,
                               .pool = self->compute.pool,
                               .profile = &profile};
    dn_step_lay_out(&own->step, setup.limits, 1, 0, &arena);
    require(dn_arena_commit(&arena, "a step", &error), &error);
    dn_step_lay_out(&own->step, setup.limits, 1, 0, &arena);
    double operations = 2 * fill_step(&own->step, form);
    setup.pages = own->step.page_count;
    setenv("DUNLIN_ISA", self->compute.kernels.name, true);
    require(dn_cpu_executor.attach(NULL, &setup.device, &error), &error);
    require(dn_cpu_executor.open(&setup, &own->executor, &error), &error);

    bool in_pairs = dtype == DN_DTYPE_AUTO && self->compute.kernels.multiply_bf16;
    bench_time(self, &(bench_row){name, run, own, 0, operations, in_pairs ? BENCH_BF16 : BENCH_F32,
                                  .fault = find_fault(own)});
    dn_cpu_executor.close(own->executor);
    dn_cpu_executor.detach(setup.device);
    dn_arena_free(&arena);
    free(own->states);
    free(own->values);
    free(own);
}

void bench_encoder_rows(bench *self)
{
    for (size_t i = 0; self->pattern_count && i < 2 * DN_COUNT(SHAPES); i++) {
        char name[64];
        snprintf(name, sizeof name, "encoder/%s/%s", i % 2 ? "f32" : "auto", SHAPES[i / 2].name);
        if (bench_wants(self, name))
            time_step(self, name, &SHAPES[i / 2], i % 2 ? DN_DTYPE_FLOAT32 : DN_DTYPE_AUTO);
    }
}
