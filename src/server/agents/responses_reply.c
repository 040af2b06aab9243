#include "server/agents/responses_reply.h"

#include "server/agents/history.h"
#include "server/agents/responses_tools.h"
#include "server/agents/store.h"
#include "server/generation/items.h"
#include "server/json_out.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    json_object *callees;
    size_t events;
    bool is_stored;
    size_t key;
    dn_buffer input; /* for the store */
} response_state;

typedef struct {
    const char *type, *id_prefix;
    const char *text_key;       /* of the item or its part */
    const char *part_type;      /* NULL for calls */
    const char *events_of_text; /* before .delta and .done */
} item_form;

static const item_form THOUGHT = {"reasoning", "rs", "text", "reasoning_text", "reasoning_text"},
                       TEXT = {"message", "msg", "text", "output_text", "output_text"},
                       CALL = {"function_call", "fc", "arguments", NULL, "function_call_arguments"},
                       CUSTOM_CALL = {"custom_tool_call", "ctc", "input", NULL,
                                      "custom_tool_call_input"};

static json_object *callee_of(const dn_generation *generation)
{
    const response_state *state = generation->own;
    return dn_json_get(state->callees, generation->item.call.name);
}

static const item_form *form_of(const dn_generation *generation)
{
    if (generation->item.kind != DN_CALL_ITEM)
        return generation->item.kind == DN_TEXT_ITEM ? &TEXT : &THOUGHT;
    const char *type = dn_json_text(callee_of(generation), "type");
    return type && strcmp(type, "custom") == 0 ? &CUSTOM_CALL : &CALL;
}

/* If the model wrote other arguments than the one string, the tool gets them as they are. */
static void write_custom_input(dn_text_span arguments, dn_buffer *out)
{
    json_object *parsed = NULL;
    out->failed |= dn_json_parse(arguments.data, arguments.length, "a call", &parsed, NULL) ==
                   DUNLIN_ERROR_MEMORY;
    if (dn_json_text(parsed, DN_CUSTOM_INPUT) && json_object_object_length(parsed) == 1)
        arguments = dn_span_of_string(dn_json_get(parsed, DN_CUSTOM_INPUT));
    dn_write_string(out, arguments.data, arguments.length);
    json_object_put(parsed);
}

static void write_text(const item_form *form, const char *key, dn_text_span text,
                       const dn_buffer *scores, dn_buffer *out)
{
    dn_buffer_printf(out, ",\"%s\":", key);
    if (form == &CUSTOM_CALL && text.length)
        write_custom_input(text, out);
    else
        dn_write_string(out, text.data, text.length);
    if (form == &TEXT) {
        dn_buffer_append_text(out, ",\"logprobs\":");
        dn_write_list(out, NULL, scores);
    }
}

static void write_text_so_far(const dn_generation *generation, dn_buffer *out)
{
    const item_form *form = form_of(generation);
    write_text(form, form->text_key, dn_text_span_of(&generation->item.text),
               &generation->item.scores, out);
}

static void write_part(const dn_generation *generation, dn_buffer *out)
{
    const item_form *form = form_of(generation);
    dn_buffer_printf(out, "{\"type\":\"%s\"", form->part_type);
    write_text_so_far(generation, out);
    dn_buffer_append_text(out, form == &TEXT ? ",\"annotations\":[]}" : "}");
}

static void write_item_id(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_printf(out, "\"%s_%s_%zu\"", form_of(generation)->id_prefix, generation->id,
                     generation->item.index);
}

static void write_callee(const dn_generation *generation, dn_buffer *out)
{
    const dunlin_tool_call *call = &generation->item.call;
    json_object *callee = callee_of(generation);
    dn_buffer_append_text(out, ",\"call_id\":");
    dn_write_text(out, call->id);
    dn_buffer_append_text(out, ",\"name\":");
    dn_write_text(out, callee ? dn_json_text(callee, "name") : call->name);
    if (dn_json_get(callee, "namespace")) {
        dn_buffer_append_text(out, ",\"namespace\":");
        dn_write_text(out, dn_json_text(callee, "namespace"));
    }
}

/* An item without text has only just been opened. */
static void write_item(const dn_generation *generation, dn_buffer *out)
{
    const dn_reply_item *item = &generation->item;
    const item_form *form = form_of(generation);
    dn_buffer_append_text(out, "{\"id\":");
    write_item_id(generation, out);
    dn_buffer_printf(out, ",\"type\":\"%s\",\"status\":\"%s\"", form->type,
                     !item->text.length ? "in_progress"
                     : item->is_cut     ? "incomplete"
                                        : "completed");
    if (form->part_type) {
        dn_buffer_printf(out, ",%s,\"content\":[",
                         form == &TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]");
        if (item->text.length)
            write_part(generation, out);
        dn_buffer_append_byte(out, ']');
    } else {
        write_callee(generation, out);
        write_text_so_far(generation, out);
    }
    dn_buffer_append_byte(out, '}');
}

static void open_numbered_event(dn_generation *generation, const char *type, dn_buffer *out)
{
    response_state *state = generation->own;
    dn_open_event(out, type);
    dn_buffer_printf(out, ",\"sequence_number\":%zu", state->events++);
}

static void open_item_event(dn_generation *generation, const char *subject, const char *verb,
                            dn_buffer *out)
{
    char type[64];
    snprintf(type, sizeof type, "response.%s.%s", subject, verb);
    open_numbered_event(generation, type, out);
    dn_buffer_printf(out, ",\"output_index\":%zu", generation->item.index);
}

/* About something within the item. */
static void open_inner_event(dn_generation *generation, const char *subject, const char *verb,
                             dn_buffer *out)
{
    open_item_event(generation, subject, verb, out);
    dn_buffer_append_text(out, form_of(generation)->part_type ? ",\"content_index\":0" : "");
    dn_buffer_append_text(out, ",\"item_id\":");
    write_item_id(generation, out);
}

static void write_part_event(dn_generation *generation, const char *verb, dn_buffer *out)
{
    if (!form_of(generation)->part_type)
        return;
    open_inner_event(generation, "content_part", verb, out);
    dn_buffer_append_text(out, ",\"part\":");
    write_part(generation, out);
    dn_close_event(out);
}

static void open_item(dn_generation *generation, dn_buffer *out)
{
    open_item_event(generation, "output_item", "added", out);
    dn_buffer_append_text(out, ",\"item\":");
    write_item(generation, out);
    dn_close_event(out);
    write_part_event(generation, "added", out);
}

static void grow_item(dn_generation *generation, dn_text_span text, const dn_buffer *scores,
                      dn_buffer *out)
{
    const item_form *form = form_of(generation);
    open_inner_event(generation, form->events_of_text, "delta", out);
    write_text(form, "delta", text, scores, out);
    dn_close_event(out);
}

static void close_item(dn_generation *generation, dn_text_span item, dn_buffer *out)
{
    const item_form *form = form_of(generation);
    open_inner_event(generation, form->events_of_text, "done", out);
    write_text_so_far(generation, out);
    if (form == &CALL) /* older clients need the name here */
        write_callee(generation, out);
    dn_close_event(out);
    write_part_event(generation, "done", out);
    open_item_event(generation, "output_item", "done", out);
    dn_buffer_append_text(out, ",\"item\":");
    dn_buffer_append(out, item.data, item.length);
    dn_close_event(out);
}

static const char *status_of(const dn_generation *generation, const dn_refusal *failure)
{
    const dn_reply_choice *choice = generation->choices;
    return failure                         ? "failed"
           : !choice->finished             ? "in_progress"
           : choice->ending == DN_END_STOP ? "completed"
                                           : "incomplete";
}

static void write_usage(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_printf(out,
                     "{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu,"
                     "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
                     "\"output_tokens_details\":{\"reasoning_tokens\":%zu}}",
                     generation->prompt_tokens, generation->output_tokens,
                     generation->prompt_tokens + generation->output_tokens,
                     generation->cached_tokens, generation->reasoning_tokens);
}

static void write_failure(const dn_refusal *failure, dn_buffer *out)
{
    dn_buffer_printf(out, "\"code\":\"%s\",\"message\":",
                     failure->status >= 500 ? "server_error" : "invalid_prompt");
    dn_write_text(out, failure->error.message);
}

static void write_response(const dn_generation *generation, const dn_refusal *failure,
                           dn_buffer *out)
{
    const char *status = status_of(generation, failure);
    dn_write_piece(out, &generation->head);
    dn_buffer_printf(out, ",\"status\":\"%s\",\"incomplete_details\":%s,\"error\":%s", status,
                     strcmp(status, "incomplete") == 0 ? "{\"reason\":\"max_output_tokens\"}"
                                                       : "null",
                     failure ? "{" : "null");
    if (failure) {
        write_failure(failure, out);
        dn_buffer_append_byte(out, '}');
    }
    if (strcmp(status, "completed") == 0)
        dn_buffer_printf(out, ",\"completed_at\":%lld", (long long)time(NULL));
    dn_buffer_append_text(out, ",\"output\":");
    dn_write_items(generation, out);
    dn_buffer_append_text(out, ",\"usage\":");
    if (generation->choices->started)
        write_usage(generation, out);
    else
        dn_buffer_append_text(out, "null");
    dn_buffer_append_byte(out, '}');
}

static void open_response_event(dn_generation *generation, const char *verb, dn_buffer *out)
{
    char type[32];
    snprintf(type, sizeof type, "response.%s", verb);
    open_numbered_event(generation, type, out);
    dn_buffer_append_text(out, ",\"response\":");
}

static void write_response_event(dn_generation *generation, const char *verb,
                                 const dn_refusal *failure, dn_buffer *out)
{
    open_response_event(generation, verb, out);
    write_response(generation, failure, out);
    dn_close_event(out);
}

static void begin(dn_generation *generation, dn_buffer *out)
{
    if (!generation->options.stream)
        return;
    write_response_event(generation, "created", NULL, out);
    write_response_event(generation, "in_progress", NULL, out);
}

static bool store(const dn_generation *generation, dn_text_span response)
{
    const response_state *state = generation->own;
    char id[sizeof DN_RESPONSE_PREFIX + sizeof generation->id];
    snprintf(id, sizeof id, DN_RESPONSE_PREFIX "%s", generation->id);
    dn_text_span parts[] = {response, dn_text_span_of(&state->input),
                            dn_text_span_of(&generation->items)};
    return !state->is_stored ||
           dn_store_response(generation->service->responses,
                             (dn_response_name){{id, strlen(id)}, state->key}, parts);
}

static void end(dn_generation *generation, dn_buffer *out)
{
    if (generation->options.stream)
        open_response_event(generation, status_of(generation, NULL), out);
    size_t start = out->length;
    write_response(generation, NULL, out);
    out->failed =
        out->failed || !store(generation, dn_subspan(dn_text_span_of(out), start, out->length));
    if (generation->options.stream)
        dn_close_event(out);
}

/* OpenAI's Python client raises an error at the first event, and Codex reads the second. */
void dn_response_write_refusal(dn_buffer *out, const dn_refusal *refusal, dn_generation *stream)
{
    if (!stream) {
        dn_write_refusal(out, refusal, NULL);
        return;
    }
    open_numbered_event(stream, "error", out);
    dn_buffer_append_byte(out, ',');
    write_failure(refusal, out);
    dn_buffer_append_text(out, ",\"param\":null,\"error\":");
    dn_write_error(out, refusal);
    dn_close_event(out);
    write_response_event(stream, "failed", refusal, out);
}

static void write_head(const dn_call *call, bool is_stored, dn_buffer *out)
{
    static const struct {
        const char *key, *fallback;
    } repeated[] = {
        {"instructions", "null"},
        {"previous_response_id", "null"},
        {"tools", "[]"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"reasoning", "null"},
        {"max_output_tokens", "null"},
        {"temperature", "null"},
        {"top_p", "null"},
        {"top_logprobs", "0"},
        {"truncation", "\"disabled\""},
        {"metadata", "{}"},
    };
    dn_buffer_printf(out,
                     "{\"id\":\"" DN_RESPONSE_PREFIX "%s\",\"object\":\"response\","
                     "\"created_at\":%lld,\"background\":false,\"store\":%s,\"model\":",
                     call->generation->id, (long long)time(NULL), is_stored ? "true" : "false");
    dn_write_text(out, dn_call_model(call));
    for (size_t i = 0; i < DN_COUNT(repeated); i++) {
        json_object *value = dn_json_get(call->given, repeated[i].key);
        value = value ? value : dn_json_get(call->body, repeated[i].key);
        dn_buffer_printf(out, ",\"%s\":%s", repeated[i].key, value ? "" : repeated[i].fallback);
        if (value)
            dn_json_append(out, value);
    }
}

dunlin_status dn_response_prepare(dn_call *call, dunlin_error *error)
{
    dn_generation *generation = call->generation;
    response_state *state = generation->own = malloc(sizeof *state);
    if (!state)
        return dn_fail_memory(error);
    *state = (response_state){
        .callees = json_object_get(dn_json_get(call->given, DN_CALLEES)),
        /* No line of a batch can know another's id. */
        .is_stored = call->can_stream && dn_body_flag(call->given, "store", true),
        .key = call->key,
    };
    write_head(call, state->is_stored, &generation->head);
    return state->is_stored ? dn_write_history(call->given, generation->id, &state->input, error)
                            : DUNLIN_OK;
}

static void release(void *own)
{
    response_state *state = own;
    json_object_put(state->callees);
    dn_buffer_free(&state->input);
    free(state);
}

static const dn_item_style item_style = {write_item, open_item, grow_item, close_item};
const dn_reply_format dn_response_format = {
    begin, dn_items_take, end, dn_score_for_chat, .items = &item_style, .release = release};
