#include "cli/measure/scoring.h"

size_t dn_windows_count(const dn_windows *windows)
{
    return (windows->length + windows->context - 1) / windows->context;
}

void dn_windows_cut(dn_windows *windows, size_t most, int32_t start)
{
    size_t tail = windows->length % windows->context;
    if (tail <= windows->min_context)
        windows->length -= tail;
    if (dn_windows_count(windows) > most)
        windows->length = most * windows->context;
    for (size_t at = 0; start >= 0 && at < windows->length; at += windows->context)
        windows->tokens[at] = start;
}

static size_t window_length(const dn_windows *windows, size_t window)
{
    size_t left = windows->length - window * windows->context;
    return left < windows->context ? left : windows->context;
}

size_t dn_scored_in_window(const dn_windows *windows, size_t window)
{
    return window_length(windows, window) - windows->min_context;
}

size_t dn_scored_in_all(const dn_windows *windows)
{
    return windows->length - dn_windows_count(windows) * windows->min_context;
}

dunlin_status dn_score_window(dunlin_model *model, const dn_windows *windows, size_t window,
                              dn_row_reader *reader, void *user, dunlin_error *error)
{
    dunlin_request *request;
    DN_TRY(dunlin_submit(model, windows->tokens + window * windows->context,
                         window_length(windows, window),
                         "{\"max_tokens\": 0, \"prompt_logprobs\": -1}", &request, error));
    dunlin_status status = DUNLIN_OK;
    while (status == DUNLIN_OK && !dunlin_done(request)) {
        const dunlin_output *output = NULL;
        status = dunlin_next(request, -1, &output, error);
        if (output && output->is_prompt && output->position >= windows->min_context)
            reader(user, output->position - windows->min_context, output);
    }
    dunlin_release(request);
    return status;
}
