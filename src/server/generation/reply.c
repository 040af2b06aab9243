#include "server/generation/reply.h"

#include "server/json_out.h"

#include <time.h>

static void write_usage(dn_buffer *out, size_t prompt, size_t cached, size_t output,
                        size_t reasoning)
{
    dn_buffer_printf(out,
                     ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                     "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu},"
                     "\"completion_tokens_details\":{\"reasoning_tokens\":%zu}}",
                     prompt, output, prompt + output, cached, reasoning);
}

static void open_event(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_append_text(out, "data: ");
    dn_write_piece(out, &generation->head);
}

/* Closes the event of one choice, whose list is already closed. */
static void close_event(const dn_generation *generation, size_t choice_index, dn_buffer *out)
{
    const dn_reply_prompt *prompt = &generation->prompts[choice_index / generation->options.n];
    if (generation->options.continuous_usage)
        write_usage(out, prompt->count, prompt->cached_tokens,
                    generation->choices[choice_index].tokens,
                    generation->choices[choice_index].reasoning_tokens);
    dn_buffer_append_text(out, "}\n\n");
}

static void write_opening(const dn_generation *generation, size_t choice_index, dn_buffer *out)
{
    open_event(generation, out);
    dn_buffer_printf(out, "{\"index\":%zu", choice_index);
    generation->format->choices->write_opening(generation, out);
    dn_buffer_append_text(out, ",\"logprobs\":null,\"finish_reason\":null}]");
    if (choice_index == 0 && generation->format->choices->write_extras)
        generation->format->choices->write_extras(generation, out);
    close_event(generation, choice_index, out);
}

void dn_reply_begin(dn_generation *generation, dn_buffer *out)
{
    const dn_choice_style *style = generation->format->choices;
    bool stream = generation->options.stream;
    dn_write_reply_id(&generation->head, style->id_prefix, generation->request_id.text);
    dn_buffer_printf(&generation->head, ",\"object\":\"%s\",\"created\":%lld,\"model\":",
                     stream ? style->chunk_object : style->object, (long long)time(NULL));
    dn_write_text(&generation->head, dn_generation_model(generation));
    dn_buffer_append_text(&generation->head, ",\"choices\":[");

    size_t choices = generation->prompt_count * generation->options.n;
    for (size_t i = 0; stream && style->write_opening && i < choices; i++)
        write_opening(generation, i, out);
}

static void write_choice(dn_generation *generation, size_t index, dn_buffer *out)
{
    dn_reply_choice *choice = &generation->choices[index];
    dn_buffer_printf(out, "{\"index\":%zu", index);
    generation->format->choices->write_choice(
        generation, &generation->prompts[index / generation->options.n], choice, out);
    dn_buffer_append_text(out, ",\"finish_reason\":");
    bool calls =
        choice->ending == DN_END_STOP && choice->call_count && !generation->options.names_a_tool;
    dn_write_text(out, !choice->finished ? NULL
                       : calls           ? "tool_calls"
                                         : dn_ending_name(choice->ending));
    dn_buffer_append_text(out, choice->stop_reason.length ? ",\"stop_reason\":"
                                                          : ",\"stop_reason\":null");
    dn_write_piece(out, &choice->stop_reason);
    dn_buffer_append_text(out, ",\"token_ids\":");
    if (generation->options.return_token_ids)
        dn_write_list(out, NULL, &choice->token_ids);
    else
        dn_buffer_append_text(out, "null");
    dn_buffer_append_byte(out, '}');

    choice->written = true;
    dn_buffer_free(&choice->reasoning);
    dn_buffer_free(&choice->content);
    dn_buffer_free(&choice->calls);
    dn_buffer_free(&choice->token_ids);
    dn_scores_clear(&choice->scores);
}

void dn_reply_take(dn_generation *generation, size_t choice_index, const dunlin_piece *piece,
                   dn_buffer *out)
{
    dn_reply_choice *choice = &generation->choices[choice_index];
    dn_buffer_append(&choice->reasoning, piece->reasoning, piece->reasoning_length);
    dn_buffer_append(&choice->content, piece->content, piece->content_length);
    for (size_t i = 0; i < piece->call_count; i++) {
        dn_buffer_append_byte(&choice->calls, ',');
        generation->format->choices->write_call(generation, choice_index, choice->call_count++,
                                                &piece->calls[i], &choice->calls);
    }
    out->failed |= choice->reasoning.failed || choice->content.failed || choice->calls.failed;
    if (!generation->options.stream)
        return;
    open_event(generation, out);
    write_choice(generation, choice_index, out);
    dn_buffer_append_byte(out, ']');
    close_event(generation, choice_index, out);
}

static void write_totals(const dn_generation *generation, dn_buffer *out)
{
    write_usage(out, generation->prompt_tokens, generation->cached_tokens,
                generation->output_tokens, generation->reasoning_tokens);
    dn_buffer_append_byte(out, '}');
}

static void write_whole(dn_generation *generation, dn_buffer *out)
{
    dn_write_piece(out, &generation->head);
    for (size_t i = 0; i < generation->prompt_count * generation->options.n; i++) {
        dn_buffer_append_text(out, i ? "," : "");
        write_choice(generation, i, out);
    }
    dn_buffer_append_byte(out, ']');
    if (generation->format->choices->write_extras)
        generation->format->choices->write_extras(generation, out);
    write_totals(generation, out);
}

void dn_reply_end(dn_generation *generation, dn_buffer *out)
{
    if (!generation->options.stream) {
        write_whole(generation, out);
        return;
    }
    if (generation->options.include_usage) {
        open_event(generation, out);
        dn_buffer_append_byte(out, ']');
        write_totals(generation, out);
        dn_buffer_append_text(out, "\n\n");
    }
    dn_buffer_append_text(out, DN_LAST_EVENT);
}

void dn_reply_write_prompt_details(const dn_generation *generation, const dn_reply_prompt *prompt,
                                   dn_buffer *out)
{
    dn_buffer_append_text(out, ",\"prompt_token_ids\":");
    if (generation->options.return_token_ids && prompt->tokens)
        dn_write_ids(out, prompt->tokens, prompt->count);
    else
        dn_buffer_append_text(out, "null");
    if (generation->options.stream)
        return;
    dn_buffer_append_text(out, ",\"prompt_logprobs\":");
    if (generation->options.prompt_logprobs != DN_UNSET)
        dn_write_list(out, NULL, &prompt->prompt_logprobs.entries);
    else
        dn_buffer_append_text(out, "null");
}

void dn_reply_write_text(const dn_reply_prompt *prompt, const dn_reply_choice *choice,
                         dn_buffer *out)
{
    dn_buffer_append_byte(out, '"');
    if (!choice->written)
        dn_write_escaped(out, prompt->echo.data, prompt->echo.length);
    dn_write_escaped(out, choice->content.data, choice->content.length);
    dn_buffer_append_byte(out, '"');
    out->failed |= prompt->echo.failed;
}
