#include "executor/cuda/forward/upload.h"

#include "executor/cuda/attention/schedule.h"

_Static_assert((int)DN_CUDA_EMBEDDED_TOKEN == (int)DN_EMBEDDED_TOKEN &&
                   (int)DN_CUDA_DRAWN_TOKEN == (int)DN_DRAWN_TOKEN &&
                   (int)DN_CUDA_NO_STATE == (int)DN_NO_STATE &&
                   (int)DN_CUDA_TARGET_STATE == (int)DN_TARGET_STATE &&
                   (int)DN_CUDA_ROPES == (int)DN_MAX_ROPES &&
                   (int)DN_CUDA_ROPE_AXES == (int)DN_ROPE_AXES &&
                   (int)DN_CUDA_SAVES == (int)DN_MAX_SAVES && DN_CUDA_ZERO_SLOT == DN_ZERO_SLOT,
               "kernels read a step as the engine writes it");

enum { TOKEN_COUNT, WANTED_COUNT, SPAN_COUNT, MERGED_COUNT, COUNTS };

/* Offsets in the block, which starts with the counts. Attention's items follow the pages. */
typedef struct {
    size_t lists, rows, wanted, feedback, coordinates, lookups, adapted, recurrences, pages;
} layout;

static size_t most_spans(const dn_cuda_decoder *decoder, size_t most_tokens)
{
    return dn_min(most_tokens, decoder->limits.spans);
}

static layout layout_for(const dn_cuda_decoder *decoder, size_t most, bool is_adapted)
{
    const dn_model *model = &decoder->model;
    layout at = {.lists = COUNTS * sizeof(uint32_t)};
    at.rows = at.lists + decoder->shape_count * DN_CUDA_FORMS * sizeof(dn_cuda_item_list);
    at.wanted = at.rows + most * sizeof(dn_cuda_row);
    at.feedback = at.wanted + most * sizeof(uint32_t);
    at.lookups = at.coordinates = at.feedback + most * sizeof(uint32_t);
    if (dn_has_rope_axes(model))
        at.lookups += most * DN_ROPE_AXES * sizeof(uint32_t);
    at.adapted = at.lookups + most * model->encoding.lookup_count * sizeof(dn_lookup);
    at.pages = at.recurrences =
        at.adapted + (is_adapted ? dn_cuda_adapted_bytes(decoder->products, most) : 0);
    if (decoder->slot_floats)
        at.pages += most_spans(decoder, most) * sizeof(dn_cuda_recurrence);
    return at;
}

size_t dn_cuda_most_upload_bytes(const dn_cuda_decoder *decoder)
{
    dn_step_limits limits = decoder->limits;
    size_t bytes = layout_for(decoder, limits.tokens, true).pages;
    for (size_t i = 0; i < decoder->shape_count; i++)
        for (dn_cuda_which_form form = 0; form < DN_CUDA_FORMS; form++)
            bytes += dn_cuda_most_items(&decoder->shapes[i], form, limits) * sizeof(dn_cuda_item);
    size_t table_bytes = dn_pages_for(limits.length) * sizeof(uint32_t);
    return dn_size_sum(bytes, dn_size_product(limits.spans * decoder->tables.count, table_bytes));
}

static void *place(char *block, size_t offset)
{
    return block + offset;
}

static void write_rows(const dn_step *step, bool reads_states, dn_cuda_row *row_T)
{
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        dn_cuda_row row = dn_cuda_first_row(span);
        for (uint32_t t = span->first_token; row.position < row.span_end; row.position++, t++) {
            row.token = step->token_T[t];
            row.state = reads_states ? step->state_T[t] : DN_NO_STATE;
            row_T[t] = row;
        }
    }
}

/* In a step without any, each of a token's coordinates is its position. */
static void write_coordinates(const dn_step *step, const dn_cuda_row *row_T,
                              uint32_t *coordinates_T3)
{
    for (size_t i = 0; i < step->token_count * DN_ROPE_AXES; i++)
        coordinates_T3[i] =
            step->coordinates_T3 ? step->coordinates_T3[i] : row_T[i / DN_ROPE_AXES].position;
}

static bool has_adapters(const dn_step *step)
{
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        if (span->adapter)
            return true;
    return false;
}

dn_range dn_cuda_embedded_rows(const dn_step *step)
{
    size_t first = 0, end = step->token_count;
    while (first < end && step->token_T[first] != DN_EMBEDDED_TOKEN)
        first++;
    while (first < end && step->token_T[end - 1] != DN_EMBEDDED_TOKEN)
        end--;
    return (dn_range){first, end - first};
}

static dn_cuda_recurrence recurrence_of(const dn_span *span)
{
    const dn_recurrence *given = &span->recurrence;
    dn_cuda_recurrence made = {span->first_token, span->tokens, given->source, given->replayed,
                               given->save_count};
    for (uint32_t i = 0; i < given->save_count; i++) {
        made.saves[i].after = given->saves[i].after;
        made.saves[i].slot = given->saves[i].slot;
        made.tail = given->keeps_tail ? span->tokens - given->saves[i].after : 0;
    }
    return made;
}

/* Prompts come first, since their blocks take longest. */
static void write_recurrences(const dn_step *step, dn_cuda_recurrence *recurrences,
                              dn_cuda_row *row_T)
{
    uint32_t front = 0, back = (uint32_t)step->span_count;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        uint32_t index = span->tokens > DN_PAGE_TOKENS ? front++ : --back;
        recurrences[index] = recurrence_of(span);
        for (uint32_t i = 0; i < span->tokens; i++)
            row_T[span->first_token + i].recurrence = index;
    }
}

static bool has_gathering_tokens(const dn_cuda_attention_shape *shape, const dn_step *step)
{
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        if (dn_cuda_dense_tokens(shape, span) < span->tokens)
            return true;
    return false;
}

/* Puts the items from `*end` on, and returns the forms that have work. */
static unsigned write_items(const dn_cuda_decoder *decoder, const dn_step *step,
                            dn_cuda_item_list *list, char **end)
{
    unsigned forms = 0;
    for (const dn_cuda_attention_shape *shape = decoder->shapes;
         shape < decoder->shapes + decoder->shape_count; shape++) {
        for (dn_cuda_which_form form = 0; form < DN_CUDA_FORMS; form++, list++) {
            list->offset = (uint32_t)(*end - (char *)list);
            list->count =
                (uint32_t)dn_cuda_schedule(shape, form, decoder->limits, step, place(*end, 0));
            *end += list->count * sizeof(dn_cuda_item);
            forms |= (unsigned)(list->count > 0) << form;
        }
        if (dn_cuda_attends_plainly(shape) && has_gathering_tokens(shape, step))
            forms |= 1U << DN_CUDA_GATHERED_NARROW;
    }
    return forms;
}

dn_cuda_step dn_cuda_upload_step(const dn_cuda_decoder *decoder, const dn_step *step, size_t most,
                                 char *staging)
{
    const dn_model *model = &decoder->model;
    size_t merged = dn_max(model->encoding.merged, 1);
    bool is_adapted = !decoder->target && has_adapters(step);
    layout at = layout_for(decoder, most, is_adapted);
    bool feeds_back = dn_cuda_feeds_back(decoder);
    bool context_only = model->features.block_size && step->context_only;
    uint32_t *counts = place(staging, 0);
    counts[TOKEN_COUNT] = (uint32_t)step->token_count;
    counts[WANTED_COUNT] = (uint32_t)step->wanted_count;
    counts[SPAN_COUNT] = (uint32_t)step->span_count;
    counts[MERGED_COUNT] = (uint32_t)(step->token_count / merged);
    write_rows(step, feeds_back || context_only, place(staging, at.rows));
    if (dn_has_rope_axes(model))
        write_coordinates(step, place(staging, at.rows), place(staging, at.coordinates));
    if (model->encoding.lookup_count)
        memcpy(staging + at.lookups, step->lookups_TL,
               step->token_count * model->encoding.lookup_count * sizeof(dn_lookup));
    if (is_adapted)
        dn_cuda_sort_adapted(decoder->products, step,
                             dn_cuda_adapted_at(decoder->products, most, staging + at.adapted));
    if (decoder->slot_floats)
        write_recurrences(step, place(staging, at.recurrences), place(staging, at.rows));
    if (step->wanted_count)
        memcpy(staging + at.wanted, step->wanted, step->wanted_count * sizeof(uint32_t));
    if (step->wanted_count && feeds_back)
        memcpy(staging + at.feedback, step->feedback_slots, step->wanted_count * sizeof(uint32_t));
    memcpy(staging + at.pages, step->pages, step->page_count * sizeof(uint32_t));

    char *end = staging + at.pages + step->page_count * sizeof(uint32_t);
    unsigned forms = context_only ? 0 : write_items(decoder, step, place(staging, at.lists), &end);
    char *block = decoder->upload;
    dn_cuda_upload(decoder->cuda, block, staging, (size_t)(end - staging));

    counts = place(block, 0);
    return (dn_cuda_step){
        .tokens = {most, counts + TOKEN_COUNT},
        .wanted = {most, counts + WANTED_COUNT},
        .spans = {most_spans(decoder, most), counts + SPAN_COUNT},
        .merged = {most / merged, counts + MERGED_COUNT},
        .batch = {counts + TOKEN_COUNT, place(block, at.rows), place(block, at.pages)},
        .wanted_rows = place(block, at.wanted),
        .feedback_slots = place(block, at.feedback),
        .coordinates_T3 = place(block, at.coordinates),
        .lookups_TL = place(block, at.lookups),
        .adapted = is_adapted ? dn_cuda_adapted_at(decoder->products, most, block + at.adapted)
                              : (dn_cuda_adapted){0},
        .recurrences = place(block, at.recurrences),
        .lists = place(block, at.lists),
        .forms = forms,
        .context_only = context_only,
        .has_addends = model->addend_count && dn_cuda_embedded_rows(step).count,
    };
}
