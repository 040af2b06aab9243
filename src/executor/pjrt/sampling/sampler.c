#include "executor/pjrt/sampling/sampler.h"

#include "executor/common/ranking.h"

#include <assert.h>
#include <math.h>

#define STRUCTS(type, count) DN_SHAPE(DN_HLO_I32, count, DN_WORDS(type))

dunlin_status dn_window_add_programs(dn_window_programs *window, bool is_draft,
                                     dn_programs *programs, dunlin_error *error)
{
    for (dn_sampling_phase phase = 0; phase < DN_SAMPLING_PHASES; phase++)
        if (!is_draft ||
            (phase != DN_EDIT_PHASE && phase != DN_MASK_PHASE && phase != DN_TOP_PHASE))
            DN_TRY(dn_programs_add(programs, dn_sampling_text(phase, window->shape),
                                   DN_ON_ANY_DEVICE, &window->phases[phase], error));
    return DUNLIN_OK;
}

void dn_device_sampler_lay_out(dn_device_sampler *sampler, size_t rows, size_t columns,
                               dn_arena *arena)
{
    size_t mask_bytes = dn_divide_up(columns, 32) * sizeof(uint32_t);
    sampler->staging =
        dn_arena_take(arena, rows, dn_max(mask_bytes, DN_EDITS_PER_ROW * sizeof(dn_device_edit)));
    sampler->picked_R = dn_arena_take(arena, rows, sizeof(dn_picked));
    sampler->top = dn_arena_take(arena, DN_DEVICE_TOP * rows, sizeof(dn_top_entry));
    sampler->logit_RV = dn_arena_take(arena, rows * columns, sizeof(float));
    sampler->scratch_V = dn_arena_take(arena, columns, sizeof(dunlin_logprob));
}

void dn_device_sampler_close(dn_device_sampler *sampler)
{
    for (size_t i = 0; i < DN_SAMPLER_EVENTS; i++)
        dn_pjrt_await(sampler->client, &sampler->events[i], NULL);
    if (sampler->tokens)
        dn_pjrt_drop(sampler->client, &sampler->tokens);
}

/* The buffers of one start, which owns all but the logits. */
typedef struct {
    dn_device_sampler *sampler;
    dn_window_shape shape;
    dn_pjrt_buffer *logits, *adjusted, *draws, *operand, *picked, *top;
} drawing;

static dn_pjrt_buffer *scores(const drawing *work)
{
    return work->adjusted ? work->adjusted : work->logits;
}

static size_t row_of(const dn_device_sampler *sampler, const dn_draw *draw)
{
    return draw->row - sampler->first_row;
}

static dunlin_status upload(const dn_device_sampler *sampler, dn_hlo_shape shape,
                            const void *values, dn_pjrt_buffer **buffer, dunlin_error *error)
{
    dn_pjrt_drop(sampler->client, buffer);
    return dn_pjrt_upload(sampler->client, sampler->device, shape, values, buffer, error);
}

/* `arguments` ends at a NULL. The result replaces `*result`. */
static dunlin_status run(const dn_device_sampler *sampler, dn_sampling_phase phase,
                         dn_pjrt_buffer **arguments, dn_pjrt_buffer **result, dunlin_error *error)
{
    assert(sampler->window->phases[phase]);
    size_t count = 0;
    while (arguments[count])
        count++;
    dn_pjrt_buffer *made;
    DN_TRY(dn_pjrt_run_on(sampler->client, sampler->window->phases[phase], sampler->device,
                          arguments, count, &made, error));
    dn_pjrt_drop(sampler->client, result);
    *result = made;
    return DUNLIN_OK;
}

/* Runs a phase on the scores so far and what has been staged. */
static dunlin_status adjust(drawing *work, dn_sampling_phase phase, dn_hlo_shape staged,
                            dunlin_error *error)
{
    DN_TRY(upload(work->sampler, staged, work->sampler->staging, &work->operand, error));
    return run(work->sampler, phase, (dn_pjrt_buffer *[]){scores(work), work->operand, NULL},
               &work->adjusted, error);
}

static dunlin_status flush_edits(drawing *work, size_t count, dunlin_error *error)
{
    size_t room = work->shape.rows * DN_EDITS_PER_ROW;
    for (dn_device_edit *edits = work->sampler->staging; count < room; count++)
        edits[count] = (dn_device_edit){.place = -1};
    return adjust(work, DN_EDIT_PHASE, STRUCTS(dn_device_edit, room), error);
}

static dunlin_status apply_edits(drawing *work, dunlin_error *error)
{
    const dn_device_sampler *sampler = work->sampler;
    dn_device_edit *staged = sampler->staging;
    size_t count = 0;
    for (const dn_draw *draw = sampler->draws; draw < sampler->draws + sampler->count; draw++)
        for (size_t i = 0; i < draw->edit_count; i++) {
            const dn_logit_edit *edit = &draw->edits[i];
            staged[count++] = (dn_device_edit){
                (int32_t)(row_of(sampler, draw) * work->shape.columns) + edit->token, edit->bias,
                edit->repeated ? draw->repetition_penalty : 1, edit->frequency_penalty,
                edit->presence_penalty};
            if (count == work->shape.rows * DN_EDITS_PER_ROW) {
                DN_TRY(flush_edits(work, count, error));
                count = 0;
            }
        }
    return count ? flush_edits(work, count, error) : DUNLIN_OK;
}

static dunlin_status apply_masks(drawing *work, dunlin_error *error)
{
    const dn_device_sampler *sampler = work->sampler;
    size_t words = dn_mask_words(work->shape), row_bytes = words * sizeof(uint32_t);
    bool is_needed = false;
    for (const dn_draw *draw = sampler->draws; draw < sampler->draws + sampler->count; draw++) {
        if (!draw->mask)
            continue;
        if (!is_needed)
            memset(sampler->staging, 0xff, work->shape.rows * row_bytes);
        is_needed = true;
        memcpy((char *)sampler->staging + row_of(sampler, draw) * row_bytes, draw->mask, row_bytes);
    }
    return is_needed
               ? adjust(work, DN_MASK_PHASE, DN_SHAPE(DN_HLO_U32, work->shape.rows, words), error)
               : DUNLIN_OK;
}

static bool is_random(const dn_draw *draw)
{
    return draw->given == DN_DRAW_TOKEN && draw->temperature > 0;
}

static float below_peak(const dn_draw *draw)
{
    return draw->min_p > 0 ? draw->temperature * logf(draw->min_p) : -INFINITY;
}

/* Top-k, or else top-p. */
static dunlin_status apply_cut(drawing *work, bool by_count, dunlin_error *error)
{
    const dn_device_sampler *sampler = work->sampler;
    dn_device_cut *cuts = sampler->staging;
    for (size_t row = 0; row < work->shape.rows; row++)
        cuts[row] = (dn_device_cut){-INFINITY, 0, 1, 1};
    bool is_needed = false;
    for (const dn_draw *draw = sampler->draws; draw < sampler->draws + sampler->count; draw++) {
        if (!is_random(draw) ||
            !(by_count ? draw->top_k && draw->top_k < work->shape.vocab : draw->top_p < 1))
            continue;
        is_needed = true;
        cuts[row_of(sampler, draw)] =
            (dn_device_cut){below_peak(draw), by_count ? (float)draw->top_k : 0,
                            by_count ? 1 : draw->top_p, 1 / draw->temperature};
    }
    return is_needed ? adjust(work, DN_CUT_PHASE, STRUCTS(dn_device_cut, work->shape.rows), error)
                     : DUNLIN_OK;
}

static dunlin_status pick(drawing *work, dunlin_error *error)
{
    dn_device_sampler *sampler = work->sampler;
    dn_device_draw *staged = sampler->staging;
    for (size_t row = 0; row < work->shape.rows; row++)
        staged[row] = (dn_device_draw){.wanted_row = -1};
    bool needs_noise = false;
    for (const dn_draw *draw = sampler->draws; draw < sampler->draws + sampler->count; draw++) {
        needs_noise |= is_random(draw);
        staged[row_of(sampler, draw)] =
            (dn_device_draw){(int32_t)draw->row,    draw->given,
                             (uint32_t)draw->noise, (uint32_t)(draw->noise >> 32),
                             below_peak(draw),      is_random(draw) ? 1 / draw->temperature : 0};
    }
    DN_TRY(upload(sampler, STRUCTS(dn_device_draw, work->shape.rows), staged, &work->draws, error));
    if (work->shape.has_tokens && !sampler->tokens)
        DN_TRY(upload(sampler, DN_SHAPE(DN_HLO_I32, work->shape.columns), sampler->window->token_V,
                      &sampler->tokens, error));
    dn_pjrt_buffer *tokens = work->shape.has_tokens ? sampler->tokens : NULL;
    if (needs_noise)
        DN_TRY(run(sampler, DN_NOISE_PHASE,
                   (dn_pjrt_buffer *[]){scores(work), work->draws, tokens, NULL}, &work->adjusted,
                   error));
    return run(sampler, DN_PICK_PHASE,
               (dn_pjrt_buffer *[]){work->logits, scores(work), work->draws, tokens, NULL},
               &work->picked, error);
}

static size_t top_count(const dn_draw *draw)
{
    return draw->wants_logprobs ? draw->top_count : 0;
}

/* A list too long for the device is made on the host, from the logits. */
static dunlin_status start_lists(drawing *work, dunlin_error *error)
{
    dn_device_sampler *sampler = work->sampler;
    int32_t count = 0;
    bool needs_logits = false;
    for (const dn_draw *draw = sampler->draws; draw < sampler->draws + sampler->count; draw++)
        if (top_count(draw) > DN_DEVICE_TOP)
            needs_logits = true;
        else
            count = (int32_t)dn_max((size_t)count, top_count(draw));
    if (needs_logits)
        DN_TRY(dn_pjrt_start_download(sampler->client, work->logits,
                                      DN_SHAPE(DN_HLO_F32, work->shape.rows, work->shape.columns),
                                      sampler->logit_RV, &sampler->events[DN_LOGITS_EVENT], error));
    if (!count)
        return DUNLIN_OK;
    DN_TRY(upload(sampler, DN_SCALAR(DN_HLO_I32), &count, &work->operand, error));
    DN_TRY(run(sampler, DN_TOP_PHASE, (dn_pjrt_buffer *[]){work->logits, work->operand, NULL},
               &work->top, error));
    return dn_pjrt_start_download(
        sampler->client, work->top,
        DN_SHAPE(DN_HLO_I32, DN_DEVICE_TOP, work->shape.rows, DN_WORDS(dn_top_entry)), sampler->top,
        &sampler->events[DN_TOP_EVENT], error);
}

static dunlin_status start(drawing *work, dn_pjrt_buffer **drawn, dunlin_error *error)
{
    dn_device_sampler *sampler = work->sampler;
    DN_TRY(apply_edits(work, error));
    DN_TRY(apply_masks(work, error));
    DN_TRY(apply_cut(work, true, error));
    DN_TRY(apply_cut(work, false, error));
    DN_TRY(pick(work, error));
    DN_TRY(dn_pjrt_start_download(sampler->client, work->picked,
                                  STRUCTS(dn_picked, work->shape.rows), sampler->picked_R,
                                  &sampler->events[DN_PICKED_EVENT], error));
    DN_TRY(start_lists(work, error));
    return run(sampler, DN_KEEP_PHASE, (dn_pjrt_buffer *[]){work->picked, work->draws, NULL}, drawn,
               error);
}

dunlin_status dn_device_sampler_start(dn_device_sampler *sampler, const dn_window_programs *window,
                                      dn_pjrt_buffer *logits, size_t first_row,
                                      const dn_draw *draws, size_t count, dn_pjrt_buffer **drawn,
                                      dunlin_error *error)
{
    assert(!sampler->events[DN_PICKED_EVENT]);
    sampler->window = window;
    sampler->first_row = first_row;
    sampler->draws = draws;
    sampler->count = count;
    drawing work = {sampler, window->shape, logits};
    dunlin_status status = start(&work, drawn, error);
    dn_pjrt_buffer **owned[] = {&work.adjusted, &work.draws, &work.operand, &work.picked,
                                &work.top};
    for (size_t i = 0; i < DN_COUNT(owned); i++)
        dn_pjrt_drop(sampler->client, owned[i]);
    return status;
}

static void list_likeliest(const dn_device_sampler *sampler, const dn_draw *draw, double normalizer)
{
    dn_window_shape shape = sampler->window->shape;
    size_t row = row_of(sampler, draw);
    if (draw->top_count > DN_DEVICE_TOP) {
        dn_list_likeliest(draw->top, draw->top_count, sampler->logit_RV + row * shape.columns,
                          shape.vocab, normalizer, sampler->scratch_V);
        return;
    }
    for (size_t i = 0; i < draw->top_count; i++) {
        dn_top_entry entry = sampler->top[i * shape.rows + row];
        draw->top[i] = (dunlin_logprob){entry.column, (float)(entry.logit - normalizer)};
    }
}

dunlin_status dn_device_sampler_finish(dn_device_sampler *sampler, dn_drawn *results,
                                       dunlin_error *error)
{
    for (size_t i = 0; i < DN_SAMPLER_EVENTS; i++)
        DN_TRY(dn_pjrt_await(sampler->client, &sampler->events[i], error));
    for (size_t i = 0; i < sampler->count; i++) {
        const dn_draw *draw = &sampler->draws[i];
        dn_picked picked = sampler->picked_R[row_of(sampler, draw)];
        results[i] = (dn_drawn){picked.sum > 0, picked.token};
        if (results[i].token < 0 || !draw->wants_logprobs)
            continue;
        double normalizer = picked.peak + log((double)picked.sum);
        results[i].logprob = (float)(picked.logit - normalizer);
        results[i].rank = (uint32_t)picked.rank;
        list_likeliest(sampler, draw, normalizer);
    }
    return DUNLIN_OK;
}
