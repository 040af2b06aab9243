/* generate MODEL OPTIONS TOP_FILE: each line of input is {"requests": [...]}, a batch to submit at
 * once. A request has "prompt" (ids), "embeddings" (rows) or "chat", "sampling", and perhaps
 * "after_steps", or what to do at its first output: "cancel", "release", or "forget" it until the
 * model is closed. Each line of output answers a batch. Alternatives go to TOP_FILE as
 * they lie in memory. */
#include "base/clock.h"
#include "base/json.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_text(const char *key, const char *text, size_t length)
{
    json_object *string = text ? json_object_new_string_len(text, (int)length) : NULL;
    printf("\"%s\":%s", key, dn_json_dump(string));
    json_object_put(string);
}

static void keep_draft(void *drafts, dunlin_log_level level, const char *message)
{
    (void)level;
    if (strncmp(message, "draft for ", strlen("draft for ")) == 0)
        dn_buffer_printf(drafts, "%s\n", message);
}

static dunlin_status submit(dunlin_model *model, json_object *item, dunlin_request **request,
                            dunlin_error *error)
{
    const char *sampling = dn_json_dump(dn_json_get(item, "sampling"));
    if (dn_json_get(item, "chat"))
        return dunlin_submit_chat(model, dn_json_dump(dn_json_get(item, "chat")), sampling, request,
                                  error);
    json_object *rows = dn_json_get(item, "embeddings"), *ids = dn_json_get(item, "prompt");
    size_t count = json_object_array_length(rows ? rows : ids);
    size_t width = rows ? json_object_array_length(json_object_array_get_idx(rows, 0)) : 0;
    int32_t *prompt = calloc(count + 1, sizeof *prompt);
    float *embeddings = calloc(count * width + 1, sizeof *embeddings);
    if (!prompt || !embeddings)
        abort();
    for (size_t i = 0; i < count; i++) {
        prompt[i] = rows ? 0 : json_object_get_int(json_object_array_get_idx(ids, i));
        for (size_t k = 0; k < width; k++)
            embeddings[i * width + k] = (float)json_object_get_double(
                json_object_array_get_idx(json_object_array_get_idx(rows, i), k));
    }
    dunlin_status status =
        rows ? dunlin_submit_embeddings(model, embeddings, count, width, sampling, request, error)
             : dunlin_submit(model, prompt, count, sampling, request, error);
    free(prompt);
    free(embeddings);
    return status;
}

static void print_output(const dunlin_output *output, FILE *top_file)
{
    printf("{\"choice\":%zu,\"is_prompt\":%d,\"position\":%zu,\"token\":%d,\"logprob\":%.9g,"
           "\"rank\":%zu,\"top_count\":%zu,\"finish\":%d,\"stop_token\":%d,\"cached\":%zu,"
           "\"elapsed\":%.9f,",
           output->choice, output->is_prompt, output->position, output->token, output->logprob,
           output->rank, output->top_count, output->finish, output->stop_token,
           output->cached_tokens, output->elapsed_s);
    print_text("text", output->text, output->text_length);
    putchar(',');
    print_text("stop_string", output->stop_string, output->stop_string_length);
    putchar('}');
    fwrite(output->top, sizeof *output->top, output->top_count, top_file);
}

typedef struct {
    dunlin_request *request;
    dunlin_error error;
    double began, ended; /* the submission */
} submitted;

static void print_request(submitted *item, json_object *given, FILE *top_file)
{
    printf("{\"submitted\":[%.9f,%.9f],\"outputs\":[", item->began, item->ended);
    for (size_t count = 0; item->request && !dunlin_done(item->request);) {
        const dunlin_output *output;
        dunlin_next(item->request, -1, &output, &item->error);
        if (!output)
            continue;
        fputs(count++ ? "," : "", stdout);
        print_output(output, top_file);
        if (dn_json_get(given, "cancel"))
            dunlin_cancel(item->request);
        if (dn_json_get(given, "release") || dn_json_get(given, "forget"))
            break;
    }
    printf("],");
    print_text("field", item->error.field, strlen(item->error.field));
    putchar(',');
    print_text("error", item->error.status ? item->error.message : NULL,
               strlen(item->error.message));
    putchar('}');
    if (!dn_json_get(given, "forget"))
        dunlin_release(item->request);
}

static void run_batch(dunlin_model *model, json_object *list, FILE *top_file)
{
    dn_buffer drafts = {0};
    dunlin_set_log_handler(keep_draft, DUNLIN_LOG_DEBUG, &drafts);
    size_t count = json_object_array_length(list);
    submitted *items = calloc(count + 1, sizeof *items);
    if (!items)
        abort();
    for (size_t i = 0; i < count; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        uint64_t steps = json_object_get_uint64(dn_json_get(item, "after_steps"));
        for (dunlin_stats stats = {0}; stats.steps < steps; sched_yield())
            dunlin_get_stats(model, &stats, sizeof stats);
        items[i].began = dn_now();
        submit(model, item, &items[i].request, &items[i].error);
        items[i].ended = dn_now();
    }
    printf("{\"requests\":[");
    for (size_t i = 0; i < count; i++) {
        fputs(i ? "," : "", stdout);
        print_request(&items[i], json_object_array_get_idx(list, i), top_file);
    }
    free(items);
    dunlin_stats stats;
    dunlin_get_stats(model, &stats, sizeof stats);
    dunlin_set_log_handler(NULL, DUNLIN_LOG_DEBUG, NULL);
    printf("],\"drafts\":%zu,\"guesses\":%zu,\"accepted\":%zu,", (size_t)stats.drafts,
           (size_t)stats.draft_tokens, (size_t)stats.accepted_tokens);
    print_text("draft_log", drafts.data, drafts.length);
    dn_buffer_free(&drafts);
    printf(",\"preemptions\":%zu,\"steps\":%zu,\"pages_in_use\":%zu,\"hits\":%zu,\"model\":%s}\n",
           (size_t)stats.preemptions, (size_t)stats.steps, (size_t)stats.kv_pages_in_use,
           (size_t)stats.prefix_cache_hits, dunlin_describe(model));
}

static int run(int argc, char **argv)
{
    dunlin_model *model;
    dunlin_error error = {.message = "usage: generate MODEL OPTIONS TOP_FILE"};
    if (argc != 4 || dunlin_open(argv[1], argv[2], &model, &error) != DUNLIN_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    FILE *top_file = fopen(argv[3], "wb");
    char *line = NULL;
    for (size_t capacity = 0; top_file && getline(&line, &capacity, stdin) > 0;) {
        json_object *batch;
        dn_json_parse(line, strlen(line), "the line", &batch, NULL);
        run_batch(model, dn_json_get(batch, "requests"), top_file);
        json_object_put(batch);
    }
    free(line);
    dunlin_close(model);
    return top_file ? fclose(top_file) : 1;
}

int main(int argc, char **argv)
{
    bool leads = true;
    if (dunlin_join(&leads, NULL) != DUNLIN_OK)
        return 1;
    int status = leads ? run(argc, argv) : 0;
    dunlin_leave();
    return status;
}
