/* Rows attention/CACHE/SHAPE/WORK, cache-write/CACHE and greedy. */
#include "bench.h"

#include "executor/cpu/attention/attention.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    size_t kv_heads, heads_per_kv, key_dim, latent_dim; /* the last is 0 without latents */
} shape;

typedef struct {
    const char *name;
    size_t spans, tokens, length;
} workload;

static const shape SHAPES[] = {
    {"32x1x64", 32, 1, 64},          {"3x3x64", 3, 3, 64},   {"8x4x128", 8, 4, 128},
    {"4x8x128", 4, 8, 128},          {"2x8x256", 2, 8, 256}, {"latent16", 1, 16, 576, 512},
    {"latent128", 1, 128, 576, 512},
};
static const workload WORKLOADS[] = {{"decode", 1, 1, 4096},
                                     {"streams", 16, 1, 192},
                                     {"prefill", 1, 512, 512},
                                     {"late", 1, 144, 4096}};
static const dn_float_type TYPES[] = {DN_BF16, DN_FP8, DN_I8};

enum { DISTINCT_TOKENS = 3 * DN_PAGE_TOKENS, MOST_OPERATIONS = 1 << 30 };

/* As in a model, a page holds many layers, and each turn takes another. */
typedef struct {
    const bench *self;
    dn_attender attender;
    dn_attention attention;
    dn_step step;
    dn_operand output;
    size_t layers, tokens;
    float *queries, *numbers; /* the second has keys, and then values, for the distinct tokens */
    dn_arena arena;
} trial;

static const float *key_of(const trial *work, size_t position)
{
    return work->numbers + position % DISTINCT_TOKENS * work->attention.kv.key_dim;
}

static const float *value_of(const trial *work, size_t position)
{
    const dn_kv *kv = &work->attention.kv;
    return key_of(work, position) + (kv->values_in_keys ? 0 : DISTINCT_TOKENS * kv->key_dim);
}

static void lay_out(trial *work, const workload *load)
{
    const dn_kv *kv = &work->attention.kv;
    size_t columns = work->attention.query_stride;
    dn_attender_lay_out(&work->attender, &work->self->compute, kv->key_dim, kv->value_dim,
                        load->spans, &work->arena);
    work->step.spans = dn_arena_take(&work->arena, load->spans, sizeof(dn_span));
    work->step.pages = dn_arena_take(&work->arena, work->step.page_count, sizeof(uint32_t));
    work->queries = dn_arena_take(&work->arena, work->tokens * columns, sizeof(float));
    work->numbers = dn_arena_take(&work->arena, kv->key_dim * 2 * DISTINCT_TOKENS, sizeof(float));
    work->output =
        dn_operand_make(&work->self->compute.kernels,
                        dn_arena_take(&work->arena, work->tokens, dn_operand_row_bytes(columns)),
                        work->tokens, columns / kv->key_dim * kv->value_dim, DN_FEED_F32);
}

/* All heads of all layers are alike. */
static void fill_cache(trial *work, size_t sequence_pages)
{
    const dn_kv *kv = &work->attention.kv;
    for (size_t i = 0; i < kv->key_dim * 2 * DISTINCT_TOKENS; i++)
        work->numbers[i] = bench_random(i);
    for (size_t position = 0; position < DISTINCT_TOKENS; position++)
        dn_kv_store(&work->self->compute.kernels, kv, (dn_page)(position / DN_PAGE_TOKENS), 0,
                    position % DN_PAGE_TOKENS, key_of(work, position), value_of(work, position));
    for (dn_page page = 0; page < work->step.page_count; page++) {
        dn_page source = (dn_page)(page % sequence_pages % dn_pages_for(DISTINCT_TOKENS));
        work->step.pages[page] = page;
        for (size_t head = page == source; head < work->layers * work->attention.kv_heads; head++)
            memcpy(dn_kv_head(kv, page, head), dn_kv_head(kv, source, 0), kv->head_bytes);
    }
}

static void prepare(trial *work, dn_float_type type, const shape *form, const workload *load)
{
    const bench *self = work->self;
    size_t pages = dn_pages_for(load->length);
    work->tokens = load->spans * load->tokens;
    work->step = (dn_step){.span_count = load->spans, .page_count = load->spans * pages};
    dn_kv kv = dn_kv_layout(&self->compute, type, form->key_dim,
                            form->latent_dim ? form->latent_dim : form->key_dim, form->latent_dim);
    size_t layer_bytes = form->kv_heads * kv.head_bytes;
    work->layers = (self->region_bytes / work->step.page_count - kv.head_bytes) / layer_bytes;
    kv.base = self->region;
    kv.page_bytes = dn_kv_page_stride(&kv, work->layers * layer_bytes);
    work->attention = (dn_attention){
        .step = &work->step,
        .kv = kv,
        .kv_heads = form->kv_heads,
        .heads_per_kv = form->heads_per_kv,
        .query_stride = form->kv_heads * form->heads_per_kv * form->key_dim,
        .scale = 1 / sqrtf((float)form->key_dim),
        .outputs = &work->output,
    };
    lay_out(work, load);
    dunlin_error error;
    if (dn_arena_commit(&work->arena, "attention", &error) != DUNLIN_OK) {
        fprintf(stderr, "bench_kernels: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
    lay_out(work, load);
    work->attention.query = work->queries;
    for (size_t i = 0; i < work->tokens * work->attention.query_stride; i++)
        work->queries[i] = bench_random(~i);
    for (size_t i = 0; i < load->spans; i++)
        work->step.spans[i] =
            (dn_span){(uint32_t)(i * load->tokens), (uint32_t)load->tokens,
                      (uint32_t)(load->length - load->tokens), (uint32_t)(i * pages)};
    fill_cache(work, pages);
}

static void choose_layer(trial *work, size_t turn)
{
    dn_kv *kv = &work->attention.kv;
    kv->base = work->self->region + turn % work->layers * work->attention.kv_heads * kv->head_bytes;
}

static void attend(void *context, size_t turn)
{
    trial *work = context;
    choose_layer(work, turn);
    dn_attend(&work->attender, &work->attention);
}

/* The first block of the last token's first head, against unrounded keys and values. */
static const char *check(trial *work, size_t length)
{
    const dn_attention *attention = &work->attention;
    const float *q_H = work->queries + (work->tokens - 1) * attention->query_stride;
    double total = 0, sums[DN_BLOCK] = {0}, error = 0, size = 0;
    for (size_t position = 0; position < length; position++) {
        double score = 0;
        for (size_t dim = 0; dim < attention->kv.key_dim; dim++)
            score += (double)q_H[dim] * key_of(work, position)[dim];
        double weight = exp(score * attention->scale);
        total += weight;
        for (size_t dim = 0; dim < DN_BLOCK; dim++)
            sums[dim] += weight * value_of(work, position)[dim];
    }
    attend(work, 0);
    size_t stride;
    const float *found = (const void *)dn_operand_row(&work->output, work->tokens - 1, &stride);
    for (size_t dim = 0; dim < DN_BLOCK; dim++) {
        error += pow(found[dim] - sums[dim] / total, 2);
        size += pow(sums[dim] / total, 2);
    }
    return sqrt(error / size) < (attention->kv.type == DN_FP8 ? 0.1 : 0.03) ? NULL : "WRONG OUTPUT";
}

static void time_attention(bench *self, dn_float_type type, shape form, const workload *load)
{
    char name[64];
    snprintf(name, sizeof name, "attention/%s/%s/%s", dn_float_name(type), form.name, load->name);
    if (!bench_wants(self, name))
        return;
    double keys = (double)load->length - (double)(load->tokens - 1) / 2;
    double operations = 2 * keys * (double)(load->spans * load->tokens * form.heads_per_kv) *
                        (double)(form.key_dim + (form.latent_dim ? form.latent_dim : form.key_dim));
    /* A prompt's heads are independent, so a few of them show the speed of all. */
    while (load->tokens > 1 && operations * (double)form.kv_heads > MOST_OPERATIONS &&
           form.kv_heads * form.heads_per_kv > 4)
        if (form.kv_heads > 1)
            form.kv_heads /= 2;
        else
            form.heads_per_kv /= 2, operations /= 2;
    trial work = {self};
    prepare(&work, type, &form, load);
    const dn_kv *kv = &work.attention.kv;
    bench_time(self, &(bench_row){name, attend, &work,
                                  (double)(work.step.page_count * form.kv_heads * kv->head_bytes),
                                  operations * (double)form.kv_heads,
                                  kv->values.operand == DN_BF16 ? BENCH_BF16 : BENCH_F32, true,
                                  check(&work, load->length)});
    dn_arena_free(&work.arena);
}

/* RoPE of a query and a key, and the write, for each head of a page. */
static void write_page(void *context, size_t turn)
{
    trial *work = context;
    const dn_kernels *kernels = &work->self->compute.kernels;
    const dn_kv *kv = &work->attention.kv;
    float *half_turn = work->queries + 2 * kv->key_dim;
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        half_turn[dim] = dim < kv->key_dim / 2 ? -1 : 0;
    choose_layer(work, turn);
    for (size_t head = 0; head < work->attention.kv_heads; head++)
        for (size_t slot = 0; slot < DN_PAGE_TOKENS; slot++) {
            kernels->attention.rotate(work->queries, 2, kv->key_dim, half_turn, kv->key_dim, false);
            dn_kv_store(kernels, kv, 0, head, slot, key_of(work, slot), value_of(work, slot));
        }
}

static void time_writing(bench *self, dn_float_type type)
{
    char name[64];
    snprintf(name, sizeof name, "cache-write/%s", dn_float_name(type));
    if (!bench_wants(self, name))
        return;
    trial work = {self};
    prepare(&work, type, &SHAPES[0], &(workload){"", 1, 1, DISTINCT_TOKENS});
    write_page(&work, 0);
    bench_time(self, &(bench_row){name, write_page, &work,
                                  (double)(SHAPES[0].kv_heads * work.attention.kv.head_bytes),
                                  .from_memory = true, .fault = check(&work, DISTINCT_TOKENS)});
    dn_arena_free(&work.arena);
}

enum { VOCAB = 49152, WINNER = 31415 };

typedef struct {
    const dn_kernels *kernels;
    float *logit_V;
    dn_largest found;
} search;

static void find_winner(void *context, size_t turn)
{
    (void)turn;
    search *work = context;
    work->found = work->kernels->find_largest(work->logit_V, VOCAB / DN_BLOCK);
}

static void time_greedy(bench *self)
{
    search work = {&self->compute.kernels, bench_allocate(VOCAB * sizeof(float))};
    for (size_t token = 0; token < VOCAB; token++)
        work.logit_V[token] = token == WINNER ? 9 : bench_random(token);
    find_winner(&work, 0);
    bench_time(self, &(bench_row){"greedy", find_winner, &work, VOCAB * sizeof(float),
                                  .fault = work.found.index == WINNER ? NULL : "WRONG TOKEN"});
    free(work.logit_V);
}

void bench_attention_rows(bench *self)
{
    /* The first shape has every row, and the others those of BF16 and of decoding. */
    for (size_t s = 0; s < DN_COUNT(SHAPES); s++)
        for (size_t w = 0; w < DN_COUNT(WORKLOADS); w++)
            for (size_t t = 0; t < DN_COUNT(TYPES); t++)
                if (s == 0 || (w == 0 || (t == 0 && w == 2)) || self->pattern_count)
                    time_attention(self, TYPES[t], SHAPES[s], &WORKLOADS[w]);
    for (size_t t = 0; t < DN_COUNT(TYPES); t++)
        time_writing(self, TYPES[t]);
    if (bench_wants(self, "greedy"))
        time_greedy(self);
}
