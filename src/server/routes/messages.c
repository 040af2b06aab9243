/* POST /v1/messages and /v1/messages/count_tokens: Anthropic's API. */
#include "server/agents/messages_request.h"
#include "server/generation/chat.h"
#include "server/generation/items.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

static const struct {
    const char *type, *delta, *delta_key;
} KINDS[] = {
    [DN_THOUGHT_ITEM] = {"thinking", "thinking_delta", "thinking"},
    [DN_TEXT_ITEM] = {"text", "text_delta", "text"},
    [DN_CALL_ITEM] = {"tool_use", "input_json_delta", "partial_json"},
};

/* Clients keep a thought only if it has a signature. Ours is the message's id, and proves nothing.
 */
static void write_block(const dn_generation *generation, bool is_whole, dn_buffer *out)
{
    const dn_reply_item *item = &generation->item;
    const char *type = KINDS[item->kind].type;
    dn_buffer_printf(out, "{\"type\":\"%s\"", type);
    if (item->kind == DN_CALL_ITEM) {
        dn_buffer_append_text(out, ",\"id\":");
        dn_write_text(out, item->call.id);
        dn_buffer_append_text(out, ",\"name\":");
        dn_write_text(out, item->call.name);
        dn_buffer_printf(out, ",\"input\":%s", is_whole ? item->call.arguments : "{}");
    } else {
        dn_buffer_printf(out, ",\"%s\":", type);
        dn_write_string(out, dn_text_span_of(&item->text).data, item->text.length);
    }
    if (item->kind == DN_THOUGHT_ITEM)
        dn_buffer_printf(out, ",\"signature\":\"%s\"", is_whole ? generation->id : "");
    dn_buffer_append_byte(out, '}');
}

static void write_item(const dn_generation *generation, dn_buffer *out)
{
    write_block(generation, true, out);
}

static void open_block_event(const dn_generation *generation, const char *type, dn_buffer *out)
{
    dn_open_event(out, type);
    dn_buffer_printf(out, ",\"index\":%zu", generation->item.index);
}

static void open_item(dn_generation *generation, dn_buffer *out)
{
    open_block_event(generation, "content_block_start", out);
    dn_buffer_append_text(out, ",\"content_block\":");
    write_block(generation, false, out);
    dn_close_event(out);
}

static void write_delta(const dn_generation *generation, const char *type, const char *key,
                        dn_text_span text, dn_buffer *out)
{
    open_block_event(generation, "content_block_delta", out);
    dn_buffer_printf(out, ",\"delta\":{\"type\":\"%s\",\"%s\":", type, key);
    dn_write_string(out, text.data, text.length);
    dn_buffer_append_byte(out, '}');
    dn_close_event(out);
}

static void grow_item(dn_generation *generation, dn_text_span text, const dn_buffer *scores,
                      dn_buffer *out)
{
    (void)scores;
    dn_item_kind kind = generation->item.kind;
    write_delta(generation, KINDS[kind].delta, KINDS[kind].delta_key, text, out);
}

static void close_item(dn_generation *generation, dn_text_span item, dn_buffer *out)
{
    (void)item;
    if (generation->item.kind == DN_THOUGHT_ITEM)
        write_delta(generation, "signature_delta", "signature",
                    (dn_text_span){generation->id, strlen(generation->id)}, out);
    open_block_event(generation, "content_block_stop", out);
    dn_close_event(out);
}

/* Here the input leaves out what came from the cache. */
static void write_usage(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_printf(out,
                     ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,"
                     "\"cache_creation_input_tokens\":0,\"output_tokens\":%zu,"
                     "\"output_tokens_details\":{\"thinking_tokens\":%zu}}",
                     generation->prompt_tokens - generation->cached_tokens,
                     generation->cached_tokens, generation->output_tokens,
                     generation->reasoning_tokens);
}

static void write_stop(const dn_generation *generation, dn_buffer *out)
{
    const dn_reply_choice *choice = generation->choices;
    bool met_string = choice->stop_reason.length && choice->stop_reason.data[0] == '"';
    bool is_cut = choice->ending != DN_END_STOP;
    bool calls = !is_cut && choice->call_count;
    bool is_full =
        generation->prompt_tokens + generation->output_tokens >= generation->service->max_model_len;
    dn_buffer_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":%s",
                     is_cut && is_full ? "model_context_window_exceeded"
                     : is_cut          ? "max_tokens"
                     : calls           ? "tool_use"
                     : met_string      ? "stop_sequence"
                                       : "end_turn",
                     met_string && !calls ? choice->stop_reason.data : "null");
    out->failed |= choice->stop_reason.failed;
}

static void begin(dn_generation *generation, dn_buffer *out)
{
    (void)out;
    dn_buffer_printf(&generation->head,
                     "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":",
                     generation->id);
    dn_write_text(&generation->head, dn_generation_model(generation));
}

static void write_message(const dn_generation *generation, bool is_whole, dn_buffer *out)
{
    dn_write_piece(out, &generation->head);
    dn_buffer_append_text(out, ",\"content\":");
    dn_write_items(generation, out);
    dn_buffer_append_byte(out, ',');
    if (is_whole)
        write_stop(generation, out);
    else
        dn_buffer_append_text(out, "\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(generation, out);
    dn_buffer_append_byte(out, '}');
}

/* The stream starts with the first output, which tells how much was cached. */
static void take(dn_generation *generation, size_t choice_index, const dunlin_piece *piece,
                 dn_buffer *out)
{
    if (generation->options.stream && !generation->choices->written) {
        dn_open_event(out, "message_start");
        dn_buffer_append_text(out, ",\"message\":");
        write_message(generation, false, out);
        dn_close_event(out);
        generation->choices->written = true;
    }
    dn_items_take(generation, choice_index, piece, out);
}

static void end(dn_generation *generation, dn_buffer *out)
{
    if (!generation->options.stream) {
        write_message(generation, true, out);
        return;
    }
    dn_open_event(out, "message_delta");
    dn_buffer_append_text(out, ",\"delta\":{");
    write_stop(generation, out);
    dn_buffer_append_byte(out, '}');
    write_usage(generation, out);
    dn_close_event(out);
    dn_open_event(out, "message_stop");
    dn_close_event(out);
}

static const char *error_type(int status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 503:
        return "overloaded_error";
    default:
        return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

static void write_refusal(dn_buffer *out, const dn_refusal *refusal, dn_generation *stream)
{
    const char *message = refusal->error.message;
    if (stream)
        dn_open_event(out, "error");
    else
        dn_buffer_append_text(out, "{\"type\":\"error\"");
    /* Anthropic's clients know a full context by these words. */
    dn_buffer_printf(out, ",\"error\":{\"type\":\"%s\",\"message\":\"%s",
                     error_type(refusal->status),
                     strstr(message, "maximum context length") ? "prompt is too long: " : "");
    dn_write_escaped(out, message, strlen(message));
    dn_buffer_append_byte(out, '"');
    if (refusal->status == 404 && strcmp(refusal->error.field, "thread") == 0)
        dn_buffer_append_text(out, ",\"details\":{\"error_code\":\"thread_not_found\"}");
    dn_buffer_append_text(out, stream ? "}}\n\n" : "}}");
}

static const dn_item_style block_style = {write_item, open_item, grow_item, close_item};
static const dn_reply_format message_format = {begin, take, end, dn_score_for_chat,
                                               .items = &block_style};

static dunlin_status create_message(dn_call *call, dunlin_error *error)
{
    DN_TRY(dn_chat_prepare(call, &message_format, error));
    return dn_chat_submit(call, error);
}

static dunlin_status count_tokens(dn_call *call, dunlin_error *error)
{
    size_t count = 0;
    DN_TRY(dn_chat_count_tokens(call, &count, error));
    dn_buffer_printf(&call->reply, "{\"input_tokens\":%zu}", count);
    return DUNLIN_OK;
}

const dn_route dn_route_messages = {
    .path = "/v1/messages",
    .translate = dn_translate_messages,
    .write_refusal = write_refusal,
    .handle = create_message,
    .fields = DN_OF_CHAT_ROUTE,
};

const dn_route dn_route_message_tokens = {
    .path = "/v1/messages/count_tokens",
    .translate = dn_translate_messages,
    .write_refusal = write_refusal,
    .handle = count_tokens,
    .fields = DN_OF_CHAT_ROUTE,
};
