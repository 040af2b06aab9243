/* dunlin_submit_pooling: reads the options, encodes all inputs, and makes one request of them. */
#include "api/pooling/inputs.h"
#include "api/pooling/pooling.h"
#include "base/floats.h"
#include "base/interrupt.h"
#include "base/spelling.h"

#include <stdlib.h>

/* A thread is worth starting for this many inputs. */
enum { INPUTS_PER_THREAD = 128, GRAIN = 8 };

static void check_dimensions(const dunlin_model *model, size_t dimensions, dn_fields *fields)
{
    json_object *trained = dn_json_get(model->target.config.json, "matryoshka_dimensions");
    bool is_listed = !dn_json_length(trained);
    for (size_t i = 0; i < dn_json_length(trained); i++)
        is_listed |= json_object_get_uint64(json_object_array_get_idx(trained, i)) == dimensions;
    if (dn_recipe_classifies(&model->recipe))
        dn_fields_fail(fields, "dimensions", "dimensions is for embeddings, not for labels");
    if (!is_listed)
        dn_fields_fail(fields, "dimensions",
                       "dimensions is %zu, which is not among the config's matryoshka_dimensions",
                       dimensions);
}

static dunlin_status read_pooling(const dunlin_model *model, const json_object *options,
                                  dn_pooling_task task, dn_pooling *pooling, dunlin_error *error)
{
    const dn_recipe *recipe = &model->recipe;
    dn_fields fields = {options, error, DUNLIN_OK};
    DN_TRY(dn_require_task(model, task, error));
    size_t outputs = dn_pooler_outputs(&recipe->pooler);
    size_t asked = (size_t)dn_field_integer(&fields, "dimensions", 0, 1, (int64_t)outputs);
    if (asked)
        check_dimensions(model, asked, &fields);
    size_t usual = recipe->dimensions ? dn_min(recipe->dimensions, outputs) : outputs;
    bool activates = dn_field_bool(&fields, "use_activation", recipe->uses_activation);
    *pooling = (dn_pooling){.by_token = task & DN_TOKEN_EMBED,
                            .dimensions = asked ? asked : usual,
                            .last = activates ? recipe->activation : DN_AS_IT_IS,
                            .cuts_last = recipe->cuts_last && !asked};
    return fields.status;
}

typedef struct {
    const dn_input_rules *rules;
    size_t most_of_side[2]; /* the tokens of a query and of a document; 0: any */
    const dn_pooling_submission *from;
    dn_texts *texts;
    atomic_size_t first_bad; /* so the error does not depend on the threads */
    pthread_mutex_t lock;
    dunlin_error error;
} encoding;

static dunlin_status encode_one(const encoding *job, size_t index, dunlin_error *error)
{
    const dunlin_input *input = &job->from->inputs[index];
    dn_input_rules rules = *job->rules;
    if (input->pair)
        memcpy(rules.most_of_text, job->most_of_side, sizeof rules.most_of_text);
    else if (job->from->lists[1])
        rules.most_of_text[0] = job->most_of_side[index >= job->from->first_count];
    else if (job->most_of_side[0] || job->most_of_side[1])
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "max_tokens_per_query and max_tokens_per_doc are for pairs; use "
                       "truncate_prompt_tokens");
    DN_TRY(dn_interrupt_check(error));
    return dn_input_encode(&rules, input, &job->texts->items[index], error);
}

static void encode_some(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    encoding *job = context;
    for (size_t i = begin; i < end && i < job->first_bad; i++) {
        dunlin_error cause;
        if (encode_one(job, i, &cause) == DUNLIN_OK)
            continue;
        pthread_mutex_lock(&job->lock);
        if (i < job->first_bad) {
            job->first_bad = i;
            job->error = cause;
        }
        pthread_mutex_unlock(&job->lock);
    }
}

/* Beside steps it has only the caller's thread. An idle model's cores are free to help. */
static size_t threads_for(dunlin_model *model, size_t count)
{
    if (count < 2 * (size_t)INPUTS_PER_THREAD)
        return 1;
    dunlin_stats stats = dn_engine_stats(model->engine);
    return stats.running + stats.waiting
               ? 1
               : dn_min(count / INPUTS_PER_THREAD, model->plan.executor.threads);
}

static dunlin_status encode_all(dunlin_model *model, const dn_pooling_submission *from,
                                const dn_input_rules *rules, dn_texts *texts, dunlin_error *error)
{
    static const char *const keys[] = {"max_tokens_per_query", "max_tokens_per_doc"};
    encoding job = {rules, {0}, from, texts, SIZE_MAX, PTHREAD_MUTEX_INITIALIZER};
    dn_fields fields = {from->options, error, DUNLIN_OK};
    for (size_t i = 0; i < DN_COUNT(keys); i++)
        job.most_of_side[i] = (size_t)dn_field_integer(&fields, keys[i], 0, 0, INT32_MAX);
    DN_TRY(fields.status);
    size_t threads = threads_for(model, from->count);
    if (threads > 1) {
        dn_pool *pool;
        DN_TRY(dn_pool_create(threads, &pool, error));
        dn_pool_for(pool, from->count, GRAIN, encode_some, &job);
        dn_pool_free(pool);
    } else {
        encode_some(&job, 0, 0, from->count);
    }
    size_t bad = job.first_bad;
    if (bad == SIZE_MAX)
        return DUNLIN_OK;
    bool is_second = bad >= from->first_count;
    dn_error_set(error, job.error.status, from->lists[is_second], "%s[%zu]: %s",
                 from->lists[is_second], is_second ? bad - from->first_count : bad,
                 job.error.message);
    return job.error.status;
}

static dunlin_status check_size(const dn_texts *texts, size_t most, dunlin_error *error)
{
    size_t values = 0;
    for (size_t i = 0; i < texts->count; i++)
        values += dn_text_value_count(texts, &texts->items[i]);
    if (most && values > most)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the reply would have %zu numbers, and the limit is %zu; send fewer inputs",
                       values, most);
    return DUNLIN_OK;
}

static dunlin_status read_salt(dunlin_model *model, const json_object *options, dn_page_key *key,
                               dunlin_error *error)
{
    dn_fields fields = {options, error, DUNLIN_OK};
    const char *salt = dn_field_string(&fields, "cache_salt", "");
    DN_TRY(fields.status);
    *key = (dn_page_key){{model->options.prefix_caching ? 0 : ++model->submissions}};
    *key = dn_page_key_extend(
        key, salt, (size_t)json_object_get_string_len(dn_json_get(options, "cache_salt")));
    return DUNLIN_OK;
}

dunlin_status dn_submit_pooling(dunlin_model *model, const dn_pooling_submission *submission,
                                dunlin_request **request, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    double began = dn_now();
    dn_pooling pooling;
    dn_page_key salt;
    DN_TRY(dn_engine_health(model->engine, error));
    DN_TRY(read_pooling(model, submission->options, submission->task, &pooling, error));
    DN_TRY(read_salt(model, submission->options, &salt, error));
    if (submission->count == 0)
        return dn_fail_field(error, submission->lists[0], "%s is empty", submission->lists[0]);
    dn_texts *texts = dn_texts_new(&model->recipe.pooler, pooling, submission->count);
    dn_input_rules rules = {0};
    dunlin_status status = texts ? dn_input_rules_read(&rules, model, submission->options, error)
                                 : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        status = encode_all(model, submission, &rules, texts, error);
    dn_buffer_free(&rules.pair_settings);
    if (status == DUNLIN_OK)
        status = check_size(texts, submission->most_values, error);
    if (status != DUNLIN_OK || !request) {
        dn_texts_free(texts);
        return status;
    }
    bool is_encoder = model->target.blueprint.model.encoding.is_encoder;
    DN_TRY(dn_request_create_for_texts(texts, salt, !is_encoder, request, error));
    (*request)->submitted = began;
    dn_engine_submit(model->engine, *request);
    return DUNLIN_OK;
}

static dunlin_status check_keys(json_object *options, dunlin_error *error)
{
    static const char *const keys[] = {"task",
                                       "dimensions",
                                       "use_activation",
                                       "prompt_name",
                                       "add_special_tokens",
                                       "truncate_prompt_tokens",
                                       "cache_salt",
                                       "truncation_side",
                                       "instruction",
                                       "chat_template",
                                       "chat_template_kwargs",
                                       "max_tokens_per_query",
                                       "max_tokens_per_doc"};
    json_object_iter entry;
    json_object_object_foreachC(options, entry)
    {
        dn_suggestion suggestion = {.word = entry.key};
        size_t i = 0;
        while (i < DN_COUNT(keys) && strcmp(keys[i], entry.key) != 0)
            dn_suggestion_offer(&suggestion, keys[i++]);
        if (i == DN_COUNT(keys))
            return dn_refuse_unknown_option(&suggestion, error);
    }
    return DUNLIN_OK;
}

dunlin_status dunlin_submit_pooling(dunlin_model *model, const dunlin_input *inputs, size_t count,
                                    const char *options_json, dunlin_request **request,
                                    dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    if (request)
        *request = NULL;
    json_object *options;
    DN_TRY(dn_parse_options_text(options_json, "the pooling options", &options, error));
    dn_pooling_submission submission = {inputs, inputs ? count : 0, options, {"inputs"}, count};
    dunlin_status status = check_keys(options, error);
    if (status == DUNLIN_OK)
        status = dn_read_task(model, options, &submission.task, error);
    if (status == DUNLIN_OK)
        status = dn_submit_pooling(model, &submission, request, error);
    json_object_put(options);
    return status;
}

const int32_t *dunlin_request_input(const dunlin_request *request, size_t index, size_t *count)
{
    const dn_texts *texts = request->texts;
    const dn_prompt *prompt = texts && index < texts->count ? &texts->items[index].prompt : NULL;
    *count = prompt ? prompt->length : 0;
    return prompt ? prompt->tokens : NULL;
}
