#include "executor/cuda/steps.h"

#include "executor/cuda/forward/features.h"
#include "executor/cuda/forward/forward.h"
#include "executor/cuda/forward/rows.h"

void dn_cuda_steps_open(dn_cuda_steps *steps)
{
    const dn_cuda_decoder *decoder = &steps->decoder;
    for (dn_cuda_flight *flight = steps->flights; flight < steps->flights + DN_CUDA_FLIGHTS;
         flight++) {
        flight->staging = dn_cuda_allocate_pinned(decoder->cuda, decoder->upload_bytes, "a step");
        flight->ended = dn_cuda_create_event(decoder->cuda, false);
    }
}

typedef struct {
    size_t index, most;
} bucket;

/* Powers of two, and from 32 on also what lies half-way between them. */
static bucket bucket_for(size_t tokens, size_t limit)
{
    bucket found = {0, 1};
    for (size_t power = 1; found.most < tokens; found.index++) {
        bool halves = found.most == power && power >= 32;
        power *= halves ? 1 : 2;
        found.most = halves ? power + power / 2 : power;
    }
    found.most = dn_min(found.most, limit);
    return found;
}

static void take_off(dn_cuda_steps *steps, const dn_step *step, size_t most)
{
    steps->flight = (steps->flight + 1) % DN_CUDA_FLIGHTS;
    steps->tokens = step->token_count;
    steps->wanted = step->wanted_count;
    steps->window = SIZE_MAX;
    if (step->token_count)
        steps->on_card =
            dn_cuda_upload_step(&steps->decoder, step, most, steps->flights[steps->flight].staging);
}

static void mark_end(dn_cuda_steps *steps)
{
    dn_cuda_flight *flight = &steps->flights[steps->flight];
    dn_cuda_record(steps->decoder.cuda, flight->ended);
    flight->is_running = true;
}

static size_t bytes_of(const dn_cuda_decoder *decoder, size_t rows)
{
    return rows * decoder->model.width * sizeof(float);
}

static size_t tap_bytes(const dn_cuda_steps *steps)
{
    const dn_features *reader = steps->decoder.reader;
    return reader ? bytes_of(&steps->decoder, steps->tokens * reader->tap_count) : 0;
}

static void upload_stream(const dn_cuda_steps *steps, const dn_stream *stream, size_t rows)
{
    const dn_cuda_decoder *decoder = &steps->decoder;
    if (rows)
        dn_cuda_upload(decoder->cuda, decoder->stream_TD, stream->residual_TD,
                       bytes_of(decoder, rows));
    if (tap_bytes(steps))
        dn_cuda_upload(decoder->cuda, decoder->taps, stream->taps, tap_bytes(steps));
}

/* In one copy, from the first to the last. The embedding then overwrites the rows between. */
static void upload_embedded_tokens(const dn_cuda_decoder *decoder, const dn_step *step)
{
    dn_range rows = dn_cuda_embedded_rows(step);
    size_t width = dn_embedding_width(&decoder->model);
    float *place = dn_cuda_embedded_place(decoder);
    if (rows.count && place)
        dn_cuda_upload(decoder->cuda, place + rows.first * width,
                       step->embeddings + rows.first * width, rows.count * width * sizeof(float));
}

static void run(const dn_cuda_steps *steps)
{
    dn_cuda_forward(&steps->decoder, &steps->on_card);
    if (steps->reading_draft && steps->decoder.mesh.stages == 1)
        dn_cuda_keep_states(steps->reading_draft, &steps->on_card);
}

static void replay(dn_cuda_steps *steps, bucket size)
{
    dn_cuda_context *cuda = steps->decoder.cuda;
    dn_cuda_graph **graph =
        &steps->graphs[size.index][dn_cuda_variant(&steps->on_card)][steps->on_card.forms];
    if (!*graph) {
        dn_cuda_begin_capture(cuda);
        run(steps);
        *graph = dn_cuda_end_capture(cuda);
    }
    dn_cuda_replay(cuda, *graph);
}

void dn_cuda_steps_launch(dn_cuda_steps *steps, const dn_step *step, const dn_stream *entering)
{
    const dn_cuda_decoder *decoder = &steps->decoder;
    bucket size = bucket_for(step->token_count, decoder->limits.tokens);
    bool is_graph = !dn_cuda_meets_ranks(decoder);
    take_off(steps, step, is_graph ? size.most : step->token_count);
    steps->pick = steps->on_card.wanted_rows;
    if (entering)
        upload_stream(steps, entering, step->token_count);
    upload_embedded_tokens(decoder, step);
    if (!step->token_count)
        dn_cuda_forward_nothing(decoder);
    else if (is_graph)
        replay(steps, size);
    else
        run(steps);
    mark_end(steps);
}

void dn_cuda_steps_resume(dn_cuda_steps *steps, const dn_step *step, const dn_stream *returned)
{
    take_off(steps, step, step->token_count);
    steps->pick = NULL;
    upload_stream(steps, returned, step->wanted_count);
    if (steps->reading_draft && step->token_count)
        dn_cuda_keep_states(steps->reading_draft, &steps->on_card);
    mark_end(steps);
}

void dn_cuda_steps_read_stream(const dn_cuda_steps *steps, const dn_stream *leaving)
{
    const dn_cuda_decoder *decoder = &steps->decoder;
    bool is_last = decoder->mesh.stage + 1 == decoder->mesh.stages;
    size_t rows = is_last ? steps->wanted : steps->tokens;
    if (is_last && rows)
        dn_cuda_move_rows(decoder, steps->on_card.wanted,
                          (dn_cuda_moving){.pick = steps->pick,
                                           .from = decoder->stream_TD,
                                           .to = decoder->projected});
    if (rows)
        dn_cuda_download(decoder->cuda, leaving->residual_TD,
                         is_last ? decoder->projected : decoder->stream_TD,
                         bytes_of(decoder, rows));
    if (tap_bytes(steps))
        dn_cuda_download(decoder->cuda, leaving->taps, decoder->taps, tap_bytes(steps));
}

void dn_cuda_steps_open_window(dn_cuda_steps *steps, size_t row)
{
    size_t height = steps->decoder.window_rows, first = row - row % height;
    if (steps->window != first)
        dn_cuda_run_head(&steps->decoder, steps->pick,
                         (dn_range){first, dn_min(height, steps->wanted - first)});
    steps->window = first;
}
