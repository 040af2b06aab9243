/* POST /v1/embeddings, /classify and /pooling, which read the same inputs. */
#include "server/generation/chat_prompt.h"
#include "server/json_out.h"
#include "server/pooling/job.h"
#include "server/routes/routes.h"

#include <stdio.h>
#include <stdlib.h>

static void take_embedding(const dn_pooling_job *job, const dunlin_output *output, dn_buffer *piece)
{
    dn_buffer_append_text(piece, "\"object\":\"embedding\",\"embedding\":");
    dn_write_values(piece, output, job->style, false);
}

static void take_pooled(const dn_pooling_job *job, const dunlin_output *output, dn_buffer *piece)
{
    dn_buffer_append_text(piece, "\"object\":\"pooling\",\"data\":");
    dn_write_values(piece, output, job->style, job->by_token);
}

static void take_classes(const dn_pooling_job *job, const dunlin_output *output, dn_buffer *piece)
{
    size_t best = 0;
    for (size_t i = 1; i < output->value_count; i++)
        if (output->values[i] > output->values[best])
            best = i;
    const char *label = dn_label_name(job->service->model, best);
    dn_buffer_append_text(piece, "\"label\":");
    if (label)
        dn_write_text(piece, label);
    else
        dn_buffer_printf(piece, "\"LABEL_%zu\"", best);
    dn_buffer_printf(piece, ",\"num_classes\":%zu,\"probs\":", output->value_count);
    dn_write_values(piece, output, (dn_vector_style){0}, false);
}

static void write_data(dn_pooling_job *job, dn_buffer *out)
{
    dn_buffer_append_text(out, "\"data\":[");
    for (size_t i = 0; i < job->count; i++) {
        dn_buffer_printf(out, "%s{\"index\":%zu,", i ? "," : "", i);
        dn_write_piece(out, &job->pieces[i]);
        dn_buffer_free(&job->pieces[i]);
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_byte(out, ']');
}

static bool starts_with_a(const json_object *list, json_type type)
{
    return dn_json_length(list) && json_object_is_type(json_object_array_get_idx(list, 0), type);
}

static dunlin_status read_ids(const dn_call *call, const json_object *given, const char *key,
                              dunlin_input *input, dn_buffer *held, dunlin_error *error)
{
    int32_t *ids;
    dunlin_status status =
        dn_body_read_ids(given, key, call->service->vocab_size, &ids, &input->token_count, error);
    if (status == DUNLIN_ERROR_INVALID)
        dn_error_prefix(error, "token ids must be this model's own (LangChain's OpenAIEmbeddings "
                               "sends OpenAI's unless check_embedding_ctx_length=False)");
    DN_TRY(status);
    input->tokens = ids;
    *held = (dn_buffer){.data = (char *)ids};
    return DUNLIN_OK;
}

static dunlin_status read_input(dn_call *call, json_object *given, const char *key, size_t index,
                                dunlin_error *error)
{
    dunlin_input *input = &call->pooling->inputs[index];
    dn_buffer *held = &call->pooling->held[index];
    if (json_object_is_type(given, json_type_string)) {
        *input = (dunlin_input){json_object_get_string(given), dn_body_text_length(given)};
        return DUNLIN_OK;
    }
    if (!json_object_is_type(given, json_type_array))
        return dn_fail_field(error, key,
                             "%s[%zu] must be a string, a list of token ids or a list of messages",
                             key, index);
    if (!starts_with_a(given, json_type_object))
        return read_ids(call, given, key, input, held, error);
    DN_TRY(dn_json_set(call->body, "messages", json_object_get(given), error));
    DN_TRY(dn_write_chat(call, false, held, error));
    input->chat_json = held->data;
    return DUNLIN_OK;
}

static dunlin_status read_inputs(dn_call *call, const dn_pooling_format *format, json_object *given,
                                 const char *key, dunlin_error *error)
{
    bool is_batch = json_object_is_type(given, json_type_array) &&
                    !starts_with_a(given, json_type_int) && !starts_with_a(given, json_type_object);
    size_t count = is_batch ? dn_json_length(given) : given != NULL, bytes = 0;
    DN_TRY(dn_pooling_job_new(call, format, count, key, error));
    for (size_t i = 0; i < count; i++) {
        DN_TRY(read_input(call, is_batch ? json_object_array_get_idx(given, i) : given, key, i,
                          error));
        DN_TRY(dn_pooling_check_bytes(bytes += call->pooling->held[i].length, key, error));
    }
    return DUNLIN_OK;
}

static dunlin_status pool(dn_call *call, const dn_pooling_format *format, dn_pooling_task task,
                          dunlin_error *error)
{
    DN_TRY(dn_require_task(call->service->model, task, error));
    const char *key = dn_json_get(call->body, "messages") ? "messages" : "input";
    if (dn_json_get(call->body, "messages") && dn_json_get(call->body, "input"))
        return dn_fail_field(error, "input", "give either input or messages");
    json_object *given = json_object_get(dn_json_get(call->body, key));
    dunlin_status status = read_inputs(call, format, given, key, error);
    dn_fields fields = {call->body, error, status};
    dn_vector_style style = dn_vector_style_read(&fields);
    if ((status = fields.status) == DUNLIN_OK) {
        call->pooling->style = style;
        call->pooling->by_token = task & DN_TOKEN_EMBED;
        status = dn_pooling_job_submit(
            call, (dn_pooling_submission){.task = task, .lists = {key}, .first_count = SIZE_MAX},
            error);
    }
    json_object_put(given);
    return status;
}

static dunlin_status embed(dn_call *call, dunlin_error *error)
{
    static const dn_pooling_format format = {"embd", take_embedding, write_data};
    return pool(call, &format, DN_EMBED, error);
}

static dunlin_status classify(dn_call *call, dunlin_error *error)
{
    static const dn_pooling_format format = {"classify", take_classes, write_data};
    return pool(call, &format, DN_CLASSIFY, error);
}

static dunlin_status pool_by_task(dn_call *call, dunlin_error *error)
{
    static const dn_pooling_format format = {"pool", take_pooled, write_data};
    dn_pooling_task task;
    DN_TRY(dn_read_task(call->service->model, call->body, &task, error));
    return pool(call, &format, task, error);
}

const dn_route dn_route_embeddings = {
    .path = "/v1/embeddings", .handle = embed, .fields = DN_OF_POOLING_ROUTE};
const dn_route dn_route_classify = {
    .path = "/classify", .handle = classify, .fields = DN_OF_POOLING_ROUTE};
const dn_route dn_route_pooling = {
    .path = "/pooling", .handle = pool_by_task, .fields = DN_OF_POOLING_ROUTE};
