#include "executor/cuda/forward/upload.h"

#include "executor/cuda/attention/schedule.h"

_Static_assert((int)DN_CUDA_EMBEDDED_TOKEN == (int)DN_EMBEDDED_TOKEN &&
                   (int)DN_CUDA_DRAWN_TOKEN == (int)DN_DRAWN_TOKEN &&
                   (int)DN_CUDA_NO_STATE == (int)DN_NO_STATE &&
                   (int)DN_CUDA_TARGET_STATE == (int)DN_TARGET_STATE &&
                   (int)DN_CUDA_ROPES == (int)DN_MAX_ROPES,
               "kernels read a step as the engine writes it");

enum { TOKEN_COUNT, WANTED_COUNT, COUNTS };

/* Offsets in the block, which starts with the counts. Attention's items follow the pages. */
typedef struct {
    size_t lists, rows, wanted, feedback, pages;
} layout;

static layout layout_for(const dn_cuda_decoder *decoder, size_t most)
{
    layout at = {.lists = COUNTS * sizeof(uint32_t)};
    at.rows = at.lists + decoder->shape_count * DN_CUDA_FORMS * sizeof(dn_cuda_item_list);
    at.wanted = at.rows + most * sizeof(dn_cuda_row);
    at.feedback = at.wanted + most * sizeof(uint32_t);
    at.pages = at.feedback + most * sizeof(uint32_t);
    return at;
}

size_t dn_cuda_most_upload_bytes(const dn_cuda_decoder *decoder)
{
    dn_step_limits limits = decoder->limits;
    size_t bytes = layout_for(decoder, limits.tokens).pages;
    for (size_t i = 0; i < decoder->shape_count; i++)
        bytes +=
            DN_CUDA_FORMS * dn_cuda_most_items(&decoder->shapes[i], limits) * sizeof(dn_cuda_item);
    size_t table_bytes = dn_pages_for(limits.length) * sizeof(uint32_t);
    return dn_size_sum(bytes, dn_size_product(limits.spans * decoder->tables.count, table_bytes));
}

static void *place(char *block, size_t offset)
{
    return block + offset;
}

static void write_rows(const dn_step *step, bool reads_states, dn_cuda_row *row_T)
{
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (uint32_t i = 0, t = span->first_token; i < span->tokens; i++, t++)
            row_T[t] = (dn_cuda_row){
                .token = step->token_T[t],
                .state = reads_states ? step->state_T[t] : DN_NO_STATE,
                .position = span->first_position + i,
                .first_key = span->first_key,
                .rope_table = span->rope_table,
                .first_page = span->first_page,
                .table_pages = (uint32_t)dn_pages_for(dn_span_end(span)),
            };
}

dn_cuda_step dn_cuda_upload_step(const dn_cuda_decoder *decoder, const dn_step *step, size_t most,
                                 char *staging)
{
    layout at = layout_for(decoder, most);
    bool reads_states = decoder->model.features.tap_count > 0;
    uint32_t *counts = place(staging, 0);
    counts[TOKEN_COUNT] = (uint32_t)step->token_count;
    counts[WANTED_COUNT] = (uint32_t)step->wanted_count;
    write_rows(step, reads_states, place(staging, at.rows));
    if (step->wanted_count)
        memcpy(staging + at.wanted, step->wanted, step->wanted_count * sizeof(uint32_t));
    if (step->wanted_count && reads_states)
        memcpy(staging + at.feedback, step->feedback_slots, step->wanted_count * sizeof(uint32_t));
    memcpy(staging + at.pages, step->pages, step->page_count * sizeof(uint32_t));

    size_t end = at.pages + step->page_count * sizeof(uint32_t);
    unsigned forms = 0;
    dn_cuda_item_list *list = place(staging, at.lists);
    for (size_t i = 0; i < decoder->shape_count; i++)
        for (dn_cuda_which_form form = 0; form < DN_CUDA_FORMS; form++, list++) {
            list->offset = (uint32_t)(staging + end - (char *)list);
            list->count = (uint32_t)dn_cuda_schedule(&decoder->shapes[i], form, decoder->limits,
                                                     step, place(staging, end));
            end += list->count * sizeof(dn_cuda_item);
            forms |= (unsigned)(list->count > 0) << form;
        }
    char *block = decoder->upload;
    dn_cuda_upload(decoder->cuda, block, staging, end);

    counts = place(block, 0);
    return (dn_cuda_step){
        .tokens = {most, counts + TOKEN_COUNT},
        .wanted = {most, counts + WANTED_COUNT},
        .batch = {counts + TOKEN_COUNT, place(block, at.rows), place(block, at.pages)},
        .wanted_rows = place(block, at.wanted),
        .feedback_slots = place(block, at.feedback),
        .lists = place(block, at.lists),
        .forms = forms,
    };
}
