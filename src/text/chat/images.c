#include "text/chat/images.h"

#include "base/interrupt.h"
#include "base/numbers.h"
#include "text/chat/variables.h"

/* Walks through a prompt's placeholders. */
typedef struct {
    const dn_jinja_output *prompt;
    const char *placeholder;
    size_t start, end; /* of the latest */
    size_t run;        /* the first that ends after its start */
    bool is_templates;
} finder;

static bool find_next(finder *found)
{
    dn_text_span text = dn_text_span_of(&found->prompt->text);
    size_t length = strlen(found->placeholder);
    const char *at =
        memmem(text.data + found->end, text.length - found->end, found->placeholder, length);
    if (!at)
        return false;
    found->start = (size_t)(at - text.data);
    found->end = found->start + length;
    const dn_origin_list *origins = &found->prompt->origins;
    while (found->run < origins->count && origins->runs[found->run].end <= found->start)
        found->run++;
    found->is_templates =
        found->run == origins->count || origins->runs[found->run].start >= found->end;
    return true;
}

size_t dn_count_placeholders(const dn_chat *chat, const dn_jinja_output *prompt)
{
    size_t count = 0;
    for (finder found = {prompt, chat->sight->placeholder}; find_next(&found);)
        count += found.is_templates;
    return count;
}

/* Writes a prompt anew. */
typedef struct {
    const dn_jinja_output *from;
    dn_jinja_output to;
    size_t copied, run; /* how far `from` has been dealt with */
} copier;

static void add_run(copier *copy, size_t start, size_t end, uint32_t origin)
{
    dn_origin_list *list = &copy->to.origins;
    if (dn_reserve(&list->runs, &list->capacity, list->count + 1, sizeof *list->runs))
        list->runs[list->count++] = (dn_origin_run){(uint32_t)start, (uint32_t)end, origin};
    else
        copy->to.text.failed = true;
}

static void copy_up_to(copier *copy, size_t end)
{
    const dn_origin_list *origins = &copy->from->origins;
    size_t start = copy->copied, base = copy->to.text.length;
    for (; copy->run < origins->count; copy->run++) {
        dn_origin_run run = origins->runs[copy->run];
        size_t first = dn_max(run.start, start), last = dn_min(run.end, end);
        if (first < last)
            add_run(copy, base + first - start, base + last - start, run.origin);
        if (run.end > end)
            break;
    }
    dn_buffer_append(&copy->to.text, copy->from->text.data + start, end - start);
    copy->copied = end;
}

static dunlin_status expand(const dn_chat_sight *sight, const dn_chat_image *image, dn_buffer *text,
                            dunlin_error *error)
{
    DN_TRY(dn_interrupt_check(error));
    dunlin_status status = image->url.length
                               ? sight->expand(sight->context, image, text, error)
                               : dn_fail(error, DUNLIN_ERROR_INVALID, "the image has no URL");
    if (status != DUNLIN_OK)
        dn_chat_image_blame(image, error);
    return status;
}

/* A placeholder that a message spells becomes plain text, even in a system message: it would be
 * taken for a part of an image. */
static dunlin_status rewrite(const dn_chat *chat, const size_t *order, copier *copy,
                             dunlin_error *error)
{
    dn_buffer *text = &copy->to.text;
    for (finder found = {copy->from, chat->sight->placeholder}; find_next(&found);) {
        copy_up_to(copy, found.start);
        size_t start = text->length;
        const dn_chat_piece *piece = found.is_templates ? &chat->pieces[*order++] : NULL;
        if (piece)
            DN_TRY(expand(chat->sight, &piece->image, text, error));
        else
            dn_buffer_append_text(text, found.placeholder);
        add_run(copy, start, text->length, piece ? piece->origin : DN_DATA_ORIGIN);
        copy->copied = found.end;
        if (text->length > INT32_MAX)
            return dn_fail_field(error, "messages",
                                 "with its images, the prompt has more than 2 GiB");
    }
    copy_up_to(copy, copy->from->text.length);
    return text->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dn_expand_placeholders(const dn_chat *chat, dn_jinja_output *prompt,
                                     dunlin_error *error)
{
    /* Reshaping may have moved messages, so the order is that in which the template got them. */
    dn_chat_variables variables;
    dunlin_status status = dn_chat_variables_build(chat, &variables, error);
    size_t count = dn_count_placeholders(chat, prompt);
    if (status == DUNLIN_OK && (count != chat->image_count || count != variables.image_count))
        status = dn_fail_field(error, "messages",
                               "the chat template writes %.40s %zu times, for %zu images",
                               chat->sight->placeholder, count, chat->image_count);
    copier copy = {prompt};
    if (status == DUNLIN_OK)
        status = rewrite(chat, variables.images, &copy, error);
    dn_chat_variables_free(&variables);
    dn_jinja_output_free(prompt);
    *prompt = copy.to;
    return status;
}
