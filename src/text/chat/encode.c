/* Tells the tokenizer which bytes of a prompt are plain text, and which are each message's. */
#include "text/chat/prompt.h"

#include "base/numbers.h"
#include "text/tokenizer/encode_chat.h"

#include <stdlib.h>

static size_t list_guarded(const dn_chat *chat, const dn_origin_list *origins,
                           dn_guarded_span *guarded)
{
    size_t count = 0;
    for (size_t i = 0; i < origins->count; i++) {
        dn_origin_run run = origins->runs[i];
        dn_marker_trust trust = chat->origins[run.origin].trust;
        if (trust != DN_ALL_MARKERS)
            guarded[count++] = (dn_guarded_span){run.start, run.end, trust};
    }
    return count;
}

static void find_messages(const dn_chat *chat, dunlin_span *messages)
{
    for (size_t i = 0; i < chat->origin_count; i++) {
        const dn_chat_origin *origin = &chat->origins[i];
        if (origin->kind < DN_FROM_TEXT || origin->shown.end == 0)
            continue;
        dunlin_span *span = &messages[origin->message];
        span->start = span->end ? dn_min(span->start, origin->shown.start) : origin->shown.start;
        span->end = dn_max(span->end, origin->shown.end);
    }
}

static void *append_bytes(char **at, const void *bytes, size_t size)
{
    *at += size;
    return memcpy(*at - size, bytes, size);
}

static dunlin_prompt *pack(const dn_chat_text *chat, const int32_t *tokens, size_t count)
{
    size_t span_bytes = chat->span_count * sizeof *chat->spans;
    dunlin_prompt *prompt =
        malloc(sizeof *prompt + span_bytes + count * sizeof *tokens + chat->text.length + 1);
    if (!prompt)
        return NULL;
    *prompt = (dunlin_prompt){
        .token_count = count, .text_length = chat->text.length, .message_count = chat->span_count};
    char *at = (char *)(prompt + 1);
    prompt->messages = append_bytes(&at, chat->spans, span_bytes);
    prompt->tokens = append_bytes(&at, tokens, count * sizeof *tokens);
    prompt->text = append_bytes(&at, chat->text.data, chat->text.length + 1);
    return prompt;
}

dunlin_status dn_chat_encode(const dn_chat *chat, const dn_jinja_output *prompt,
                             const dn_tokenizer *tokenizer, bool add_special_tokens,
                             dunlin_prompt **encoded, dunlin_error *error)
{
    dunlin_span *messages = calloc(1, chat->message_count * sizeof *messages +
                                          prompt->origins.count * sizeof(dn_guarded_span));
    if (!messages)
        return dn_fail_memory(error);
    dn_guarded_span *guarded = (dn_guarded_span *)(messages + chat->message_count);
    find_messages(chat, messages);
    dn_chat_text text = {.text = dn_text_span_of(&prompt->text),
                         .template_text = chat->template.text,
                         .guarded = guarded,
                         .guarded_count = list_guarded(chat, &prompt->origins, guarded),
                         .spans = messages,
                         .span_count = chat->message_count,
                         .add_special_tokens = add_special_tokens};
    int32_t *tokens;
    size_t count;
    dunlin_status status = dn_tokenize_chat(tokenizer, &text, &tokens, &count, error);
    for (size_t i = 1; i < chat->message_count; i++)
        if (messages[i].end == 0)
            messages[i].start = messages[i].end = messages[i - 1].end;
    if (status == DUNLIN_OK && !(*encoded = pack(&text, tokens, count)))
        status = dn_fail_memory(error);
    free(tokens);
    free(messages);
    return status;
}
