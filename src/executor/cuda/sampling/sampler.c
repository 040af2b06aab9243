#include "executor/cuda/sampling/sampler.h"

#include "executor/common/ranking.h"
#include "executor/cuda/sampling/arguments.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* Without a region, it only adds up what is taken. */
typedef struct {
    char *region;
    size_t used, bytes;
} pinned_pool;

struct dn_cuda_sampler {
    dn_cuda_context *cuda;
    size_t rows, vocabulary;
    const dn_cuda_kernel *scan, *filter, *add_noise, *rank;
    dn_cuda_event *done;
    dn_cuda_draw_arguments arguments;
    dn_cuda_draw *sent, *received; /* pinned, and the device's copy */
    /* Masks, edits and top-n lists are used once, so kernels reach them in pinned memory. */
    pinned_pool extras;

    const dn_draw *draws; /* under way */
    size_t count;
};

static size_t chunks_of(size_t vocabulary)
{
    return dn_divide_up(vocabulary, DN_CHUNK_LOGITS);
}

size_t dn_cuda_sampler_bytes(size_t rows, size_t vocabulary)
{
    return dn_cuda_allocated_bytes(rows * sizeof(dn_cuda_draw)) +
           dn_cuda_allocated_bytes(rows * sizeof(dn_cuda_draw_state)) +
           dn_cuda_allocated_bytes(rows * chunks_of(vocabulary) * sizeof(dn_cuda_draw_summary)) +
           dn_cuda_allocated_bytes(rows * vocabulary * sizeof(float));
}

dunlin_status dn_cuda_sampler_open(dn_cuda_context *cuda, size_t rows, size_t vocabulary,
                                   dn_cuda_sampler **sampler, dunlin_error *error)
{
    const char *purpose = "sampling";
    dn_cuda_sampler *s = *sampler = calloc(1, sizeof *s);
    if (!s)
        return dn_fail_memory(error);
    *s = (dn_cuda_sampler){cuda, rows, vocabulary};
    s->scan = dn_cuda_find_kernel(cuda, "draw_scan");
    s->filter = dn_cuda_find_kernel(cuda, "draw_filter");
    s->add_noise = dn_cuda_find_kernel(cuda, "draw_with_noise");
    s->rank = dn_cuda_find_kernel(cuda, "draw_rank");
    s->done = dn_cuda_create_event(cuda, false);

    dn_cuda_draw_arguments *a = &s->arguments;
    s->sent = dn_cuda_allocate_pinned(cuda, rows * sizeof *s->sent, purpose);
    a->results = dn_cuda_allocate_pinned(cuda, rows * sizeof *a->results, purpose);
    a->draws = s->received = dn_cuda_allocate(cuda, rows * sizeof *s->received, purpose);
    a->states = dn_cuda_allocate(cuda, rows * sizeof *a->states, purpose);
    a->summaries =
        dn_cuda_allocate(cuda, rows * chunks_of(vocabulary) * sizeof *a->summaries, purpose);
    a->adjusted = dn_cuda_allocate(cuda, rows * vocabulary * sizeof *a->adjusted, purpose);
    dn_cuda_fill(cuda, a->states, 0, rows * sizeof *a->states);
    return dn_cuda_status(cuda, error);
}

void dn_cuda_sampler_close(dn_cuda_sampler *sampler)
{
    free(sampler);
}

static void sort_edits_by_chunk(dn_logit_edit *sorted, uint32_t *ends, const dn_draw *draw,
                                size_t chunks)
{
    memset(ends, 0, (chunks + 2) * sizeof *ends);
    for (size_t i = 0; i < draw->edit_count; i++)
        ends[draw->edits[i].token / DN_CHUNK_LOGITS + 2]++;
    for (size_t chunk = 1; chunk <= chunks; chunk++)
        ends[chunk] += ends[chunk - 1];
    for (size_t i = 0; i < draw->edit_count; i++)
        sorted[ends[draw->edits[i].token / DN_CHUNK_LOGITS + 1]++] = draw->edits[i];
}

static void *take(pinned_pool *pool, size_t count, size_t item_bytes)
{
    size_t first = pool->used;
    pool->used += dn_round_up(count * item_bytes, 128);
    return pool->region ? pool->region + first : NULL;
}

static dn_cuda_draw describe(const dn_draw *draw, size_t vocabulary, pinned_pool *extras)
{
    dn_cuda_draw sent = {
        .row = draw->row,
        .given = draw->given,
        .noise = draw->noise,
        .temperature = draw->temperature,
        .min_p = draw->min_p,
        .top_p = draw->top_p,
        .repetition_penalty = draw->repetition_penalty,
        .top_k = draw->top_k,
        .top_count = draw->wants_logprobs ? draw->top_count : 0,
        .wants_logprobs = draw->wants_logprobs,
    };
    if (sent.top_count)
        sent.top = take(extras, sent.top_count, sizeof *sent.top);
    if (draw->given != DN_DRAW_TOKEN)
        return sent;
    if (draw->mask) {
        size_t words = dn_divide_up(vocabulary, 64);
        void *mask = take(extras, words, sizeof *draw->mask);
        if (mask)
            sent.mask = memcpy(mask, draw->mask, words * sizeof *draw->mask);
    }
    if (draw->edit_count) {
        dn_logit_edit *edits = take(extras, draw->edit_count, sizeof *edits);
        uint32_t *ends = take(extras, chunks_of(vocabulary) + 2, sizeof *ends);
        if (edits)
            sort_edits_by_chunk(edits, ends, draw, chunks_of(vocabulary));
        sent.edits = edits;
        sent.edit_ends = ends;
    }
    return sent;
}

static dunlin_status describe_all(dn_cuda_sampler *s, size_t vocabulary, dunlin_error *error)
{
    enum { LEAST_BYTES = 1 << 20 };
    pinned_pool needed = {0};
    for (size_t i = 0; i < s->count; i++)
        describe(&s->draws[i], vocabulary, &needed);
    if (needed.used > s->extras.bytes) {
        dn_cuda_free(s->cuda, s->extras.region);
        s->extras.bytes = dn_max(needed.used + needed.used / 2, LEAST_BYTES);
        s->extras.region = dn_cuda_allocate_pinned(s->cuda, s->extras.bytes, "sampling");
    }
    DN_TRY(dn_cuda_status(s->cuda, error));
    s->extras.used = 0;
    for (size_t i = 0; i < s->count; i++)
        s->sent[i] = describe(&s->draws[i], vocabulary, &s->extras);
    return DUNLIN_OK;
}

static void launch_passes(const dn_cuda_sampler *s)
{
    const dn_cuda_draw_arguments *a = &s->arguments;
    bool filters = false, has_noise = false, ranks = false;
    for (const dn_draw *draw = s->draws; draw < s->draws + s->count; draw++) {
        bool is_random = draw->given == DN_DRAW_TOKEN && draw->temperature > 0;
        has_noise |= is_random;
        filters |= is_random && (draw->top_k || draw->top_p < 1);
        ranks |= draw->wants_logprobs;
    }
    size_t threads =
        dn_round_up(dn_divide_up(a->vocabulary, DN_CHUNK_LOGITS / DN_CHUNK_THREADS), 32);
    dn_cuda_grid by_chunk = {{s->count, chunks_of(a->vocabulary)},
                             dn_min(threads, DN_CHUNK_THREADS),
                             sizeof(dn_cuda_chunk_shared)};
    dn_cuda_grid by_row = {
        {s->count}, dn_min(threads, DN_SELECT_THREADS), sizeof(dn_cuda_select_shared), true};
    dn_cuda_launch(s->cuda, s->scan, by_chunk, a, sizeof *a);
    by_chunk.overlaps = true;
    if (filters)
        dn_cuda_launch(s->cuda, s->filter, by_row, a, sizeof *a);
    if (has_noise)
        dn_cuda_launch(s->cuda, s->add_noise, by_chunk, a, sizeof *a);
    if (ranks)
        dn_cuda_launch(s->cuda, s->rank, by_row, a, sizeof *a);
}

dunlin_status dn_cuda_start_draws(dn_cuda_sampler *s, const dn_cuda_logits *logits,
                                  const dn_draw *draws, size_t count, dunlin_error *error)
{
    assert(count <= s->rows && logits->vocabulary <= s->vocabulary);
    s->draws = draws;
    s->count = count;
    s->arguments.logits = logits->values;
    s->arguments.stride = logits->stride;
    s->arguments.vocabulary = logits->vocabulary;
    s->arguments.first_row = logits->first_row;
    s->arguments.token_of = logits->token_of;
    s->arguments.drawn = logits->drawn;
    DN_TRY(describe_all(s, logits->vocabulary, error));
    dn_cuda_upload(s->cuda, s->received, s->sent, count * sizeof *s->sent);
    launch_passes(s);
    dn_cuda_record(s->cuda, s->done);
    return dn_cuda_status(s->cuda, error);
}

static dn_drawn result_of(const dn_draw *draw, const dn_cuda_draw *sent, const dn_cuda_drawn *drawn)
{
    dn_drawn result = {drawn->sum > 0, drawn->token};
    if (drawn->token < 0 || !draw->wants_logprobs)
        return result;
    double normalizer = drawn->peak + log((double)drawn->sum);
    result.logprob = (float)(drawn->logit - normalizer);
    result.rank = drawn->rank;
    if (sent->top_count)
        dn_sort_candidates(sent->top, sent->top_count);
    for (size_t i = 0; i < sent->top_count; i++)
        draw->top[i] =
            (dunlin_logprob){sent->top[i].token, (float)(sent->top[i].logprob - normalizer)};
    return result;
}

dunlin_status dn_cuda_finish_draws(dn_cuda_sampler *s, dn_drawn *results, dunlin_error *error)
{
    DN_TRY(dn_cuda_wait(s->cuda, s->done, error));
    for (size_t i = 0; i < s->count; i++)
        results[i] = result_of(&s->draws[i], &s->sent[i], &s->arguments.results[i]);
    return DUNLIN_OK;
}
