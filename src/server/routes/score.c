/* POST /score and /rerank: a cross-encoder's score of each pair, or an embedder's cosine. */
#include "server/json_out.h"
#include "server/pooling/job.h"
#include "server/routes/routes.h"

#include <math.h>
#include <stdlib.h>

static void take_values(const dn_pooling_job *job, const dunlin_output *output, dn_buffer *piece)
{
    (void)job;
    dn_buffer_append(piece, output->values, output->value_count * sizeof(float));
}

static float score_of(const dn_pooling_job *job, size_t pair)
{
    const dn_buffer *piece = &job->pieces[job->queries + pair];
    const float *own = (const float *)(const void *)piece->data;
    if (!job->queries)
        return own[0];
    const float *query = (const float *)(const void *)job->pieces[job->queries > 1 ? pair : 0].data;
    double product = 0, own_squares = 0, query_squares = 0;
    for (size_t i = 0; i < piece->length / sizeof(float); i++) {
        product += (double)own[i] * query[i];
        own_squares += (double)own[i] * own[i];
        query_squares += (double)query[i] * query[i];
    }
    return (float)(product / fmax(sqrt(own_squares * query_squares), 1e-24));
}

static void write_scores(dn_pooling_job *job, dn_buffer *out)
{
    dn_buffer_append_text(out, "\"data\":[");
    for (size_t i = 0; i < job->count - job->queries; i++) {
        dn_buffer_printf(out, "%s{\"index\":%zu,\"object\":\"score\",\"score\":", i ? "," : "", i);
        dn_write_float(out, score_of(job, i));
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_byte(out, ']');
}

static size_t count_texts(const json_object *given)
{
    return json_object_is_type(given, json_type_array) ? dn_json_length(given) : given != NULL;
}

/* A string, or NULL. Cohere's clients may wrap it in an object. */
static json_object *text_at(json_object *given, size_t index)
{
    json_object *item = json_object_is_type(given, json_type_array)
                            ? json_object_array_get_idx(given, index)
                            : given;
    if (json_object_is_type(item, json_type_object) && json_object_object_length(item) == 1)
        item = dn_json_get(item, "text");
    return json_object_is_type(item, json_type_string) ? item : NULL;
}

typedef struct {
    float score;
    size_t index;
} ranked;

static int best_first(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : (a->index > b->index) - (a->index < b->index);
}

static void write_ranking(dn_pooling_job *job, dn_buffer *out)
{
    size_t count = job->count - job->queries;
    ranked *order = calloc(count, sizeof *order);
    out->failed |= !order;
    if (!order)
        return;
    for (size_t i = 0; i < count; i++)
        order[i] = (ranked){score_of(job, i), i};
    qsort(order, count, sizeof *order, best_first);
    dn_buffer_append_text(out, "\"results\":[");
    for (size_t i = 0; i < (job->top_n ? dn_min(job->top_n, count) : count); i++) {
        json_object *text = text_at(job->documents, order[i].index);
        dn_buffer_printf(out, "%s{\"index\":%zu,\"document\":{\"text\":", i ? "," : "",
                         order[i].index);
        dn_write_string(out, json_object_get_string(text), dn_body_text_length(text));
        dn_buffer_append_text(out, ",\"multi_modal\":null},\"relevance_score\":");
        dn_write_float(out, order[i].score);
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_byte(out, ']');
    free(order);
}

/* The queries, or the documents. */
typedef struct {
    const char *key;
    json_object *given;
    size_t count;
} side;

static dunlin_status read_text(side from, size_t index, dn_text_span *text, dunlin_error *error)
{
    json_object *string = text_at(from.given, index);
    if (!string)
        return dn_fail_field(error, from.key, "%s[%zu] must be a string", from.key, index);
    *text = (dn_text_span){json_object_get_string(string), dn_body_text_length(string)};
    return DUNLIN_OK;
}

static dunlin_status read_pairs(const dn_call *call, const side sides[2], dunlin_error *error)
{
    dn_pooling_job *job = call->pooling;
    dn_text_span query = {0}, document;
    for (size_t i = 0, bytes = 0; i < sides[1].count; i++) {
        size_t own = job->queries + i;
        if (i < sides[0].count)
            DN_TRY(read_text(sides[0], i, &query, error));
        DN_TRY(read_text(sides[1], i, &document, error));
        if (i < job->queries)
            job->inputs[i] = (dunlin_input){query.data, query.length};
        job->inputs[own] =
            job->queries ? (dunlin_input){document.data, document.length}
                         : (dunlin_input){query.data, query.length, document.data, document.length};
        DN_TRY(dn_pooling_check_bytes(bytes += job->inputs[own].text_length, sides[0].key, error));
    }
    return DUNLIN_OK;
}

static side read_side(dn_fields *fields, const char *key)
{
    json_object *given = dn_json_get(fields->object, key);
    if (count_texts(given) == 0)
        dn_fields_fail(fields, key, "%s is missing or empty", key);
    return (side){key, given, count_texts(given)};
}

static dunlin_status score_pairs(dn_call *call, const dn_pooling_format *format,
                                 const char *query_key, const char *document_key,
                                 dunlin_error *error)
{
    dn_pooling_task task;
    DN_TRY(dn_find_scoring_task(call->service->model, &task, error));
    dn_fields fields = {call->body, error, DUNLIN_OK};
    side sides[2];
    sides[0] = read_side(&fields, query_key);
    sides[1] = read_side(&fields, document_key);
    if (sides[0].count != 1 && sides[0].count != sides[1].count)
        dn_fields_fail(&fields, query_key, "%s has %zu texts, but must have 1 or the %zu of %s",
                       query_key, sides[0].count, sides[1].count, document_key);
    if (dn_json_get(call->body, "chat_template"))
        dn_fields_fail(&fields, "chat_template",
                       "a pair's chat_template is the server's own: give it --chat-template");
    DN_TRY(fields.status);
    size_t queries = task == DN_EMBED ? sides[0].count : 0;
    DN_TRY(dn_pooling_job_new(call, format, queries + sides[1].count, document_key, error));
    call->pooling->queries = queries;
    DN_TRY(read_pairs(call, sides, error));
    dn_pooling_submission submission = {
        .task = task, .lists = {query_key, document_key}, .first_count = queries};
    return dn_pooling_job_submit(call, submission, error);
}

static dunlin_status score(dn_call *call, dunlin_error *error)
{
    static const dn_pooling_format format = {"score", take_values, write_scores};
    static const char *const spellings[][2] = {
        {"queries", "items"}, {"data_1", "data_2"}, {"text_1", "text_2"}};
    for (size_t i = 0; i < DN_COUNT(spellings); i++)
        if (dn_json_get(call->body, spellings[i][1]) ||
            (i && dn_json_get(call->body, spellings[i][0])))
            return score_pairs(call, &format, spellings[i][0], spellings[i][1], error);
    return score_pairs(call, &format, "queries", "documents", error);
}

static dunlin_status rerank(dn_call *call, dunlin_error *error)
{
    static const dn_pooling_format format = {"rerank", take_values, write_ranking};
    dn_fields fields = {call->body, error, DUNLIN_OK};
    size_t top_n = (size_t)dn_field_integer(&fields, "top_n", 0, 0, INT64_MAX);
    dn_field_string(&fields, "query", NULL);
    DN_TRY(fields.status);
    DN_TRY(score_pairs(call, &format, "query", "documents", error));
    call->pooling->top_n = top_n;
    call->pooling->documents = json_object_get(dn_json_get(call->body, "documents"));
    return DUNLIN_OK;
}

#define SCORING(path_, handler)                                                                    \
    {                                                                                              \
        .path = (path_), .handle = (handler), .fields = DN_OF_SCORE_ROUTE                          \
    }

const dn_route dn_route_score = SCORING("/score", score);
const dn_route dn_route_score_v1 = SCORING("/v1/score", score);
const dn_route dn_route_rerank = SCORING("/rerank", rerank);
const dn_route dn_route_rerank_v1 = SCORING("/v1/rerank", rerank);
const dn_route dn_route_rerank_v2 = SCORING("/v2/rerank", rerank);
