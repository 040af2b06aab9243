#include "cli/measure/chats.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/numbers.h"
#include "cli/objects.h"
#include "engine/options/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 256 << 20, COLLECT_MS = 20 };

/* A data set's lines have other members too, such as a category. */
static dunlin_status encode_line(dunlin_model *model, const char *line, dunlin_prompt **prompt,
                                 dunlin_error *error)
{
    json_object *all;
    DN_TRY(dn_json_parse(line, strlen(line), "the chat", &all, error));
    json_object *chat = json_object_new_object();
    const char *text;
    dunlin_status status =
        chat ? dn_copy_options(chat, all, DN_OF_CHAT, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        status = dn_object_text(chat, &text, error);
    if (status == DUNLIN_OK)
        status = dunlin_encode_chat(model, text, prompt, error);
    json_object_put(chat);
    json_object_put(all);
    return status;
}

static dunlin_status add_chat(dunlin_model *model, const char *line, dn_chats *chats,
                              dunlin_error *error)
{
    if (!dn_reserve(&chats->prompts, &chats->capacity, chats->count + 1, sizeof(dunlin_prompt *)))
        return dn_fail_memory(error);
    DN_TRY(encode_line(model, line, &chats->prompts[chats->count], error));
    chats->count++;
    return DUNLIN_OK;
}

dunlin_status dn_chats_read(dunlin_model *model, const char *path, size_t most, dn_chats *chats,
                            dunlin_error *error)
{
    dn_buffer file = {0};
    dunlin_status status = dn_read_text(path, MAX_FILE_BYTES, &file, error);
    char *rest = status == DUNLIN_OK ? file.data : NULL;
    for (size_t number = 1; rest && chats->count < most && status == DUNLIN_OK; number++) {
        const char *line = strsep(&rest, "\n");
        if (line[strspn(line, " \t\r")] != '\0')
            status = add_chat(model, line, chats, error);
        if (status != DUNLIN_OK)
            dn_error_prefix(error, "%s, line %zu", path, number);
    }
    dn_buffer_free(&file);
    if (status == DUNLIN_OK && chats->count == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s has no chats", path);
    return status;
}

void dn_chats_free(dn_chats *chats)
{
    for (size_t i = 0; i < chats->count; i++)
        dunlin_free(chats->prompts[i]);
    free(chats->prompts);
}

typedef struct {
    dunlin_request *request;
    double submitted_s;
    size_t tokens;
} answer;

typedef struct {
    double *times_s; /* of every token */
    size_t count, capacity;
    double all_started_s, end_s;
} timeline;

static dunlin_status collect(answer *source, int timeout_ms, timeline *times, dunlin_error *error)
{
    for (;; timeout_ms = 0) {
        const dunlin_output *output;
        DN_TRY(dunlin_next(source->request, timeout_ms, &output, error));
        if (!output)
            return DUNLIN_OK;
        if (!dn_reserve(&times->times_s, &times->capacity, times->count + 1, sizeof(double)))
            return dn_fail_memory(error);
        double time_s = times->times_s[times->count++] = source->submitted_s + output->elapsed_s;
        times->end_s = fmax(times->end_s, time_s);
        if (source->tokens++ == 0)
            times->all_started_s = fmax(times->all_started_s, time_s);
    }
}

static dunlin_status answer_batch(dunlin_model *model, dunlin_prompt *const *prompts, size_t count,
                                  size_t max_tokens, answer *answers, timeline *times,
                                  dunlin_error *error)
{
    char sampling[64];
    snprintf(sampling, sizeof sampling, "{\"max_tokens\":%zu,\"temperature\":0}", max_tokens);
    for (size_t i = 0; i < count; i++) {
        answers[i].submitted_s = dn_now();
        DN_TRY(dunlin_submit(model, prompts[i]->tokens, prompts[i]->token_count, sampling,
                             &answers[i].request, error));
    }
    for (size_t awaited = 0; awaited < count; awaited += dunlin_done(answers[awaited].request))
        for (size_t i = awaited; i < count; i++)
            DN_TRY(collect(&answers[i], i == awaited ? COLLECT_MS : 0, times, error));
    return DUNLIN_OK;
}

dunlin_status dn_time_chats(dunlin_model *model, const dn_chats *chats, size_t batch_size,
                            size_t max_tokens, double *rate, uint64_t *decoded, dunlin_error *error)
{
    answer *answers = calloc(chats->count, sizeof *answers);
    dunlin_status status = answers ? DUNLIN_OK : dn_fail_memory(error);
    double tokens = 0, seconds = 0;
    for (size_t first = 0; first < chats->count && status == DUNLIN_OK; first += batch_size) {
        size_t count = dn_min(batch_size, chats->count - first);
        timeline times = {0};
        status = answer_batch(model, chats->prompts + first, count, max_tokens, answers + first,
                              &times, error);
        for (size_t i = 0; i < times.count; i++)
            tokens += times.times_s[i] > times.all_started_s;
        seconds += times.end_s - times.all_started_s;
        *decoded += times.count - count;
        free(times.times_s);
        for (size_t i = 0; i < count; i++)
            dunlin_release(answers[first + i].request);
    }
    free(answers);
    *rate = tokens / seconds;
    return status;
}
