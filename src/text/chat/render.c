/* A chat is first rendered as transformers would render it. Only if the template fails on it or
 * leaves something out is it reshaped, in a number of attempts that does not grow with the chat. */
#include "text/chat/prompt.h"

#include "base/interrupt.h"
#include "base/numbers.h"
#include "text/chat/images.h"
#include "text/chat/variables.h"
#include "text/jinja/text.h"

#include <stdio.h>

/* The allowance grows with the chat because some templates, such as gpt-oss's, look at all later
 * messages for each tool call. */
enum { BASE_STEPS = 50000000, STEPS_PER_MESSAGE = 75000, MOST_MESSAGES_COUNTED = 10000 };
enum { MOST_REPAIRS = 6 };

static void restore_slashes(dn_jinja_output *prompt)
{
    for (size_t i = 0; i < prompt->origins.count; i++) {
        dn_origin_run run = prompt->origins.runs[i];
        if (run.origin == DN_SLASH_ORIGIN)
            memset(prompt->text.data + run.start, '/', run.end - run.start);
    }
}

static dunlin_status attempt(const dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error)
{
    dn_jinja_output_free(prompt);
    DN_TRY(dn_interrupt_check(error));
    dn_chat_variables variables;
    dunlin_status status = dn_chat_variables_build(chat, &variables, error);
    uint64_t counted = dn_min(chat->message_count, MOST_MESSAGES_COUNTED);
    dn_jinja_input input = {variables.values, BASE_STEPS + STEPS_PER_MESSAGE * counted,
                            dn_chat_find_label, &variables};
    if (status == DUNLIN_OK)
        status = dn_jinja_render(chat->template.compiled, &input, prompt, error);
    if (status == DUNLIN_OK)
        restore_slashes(prompt);
    dn_chat_variables_free(&variables);
    return status;
}

static bool is_worth_retrying(dunlin_status status, const dn_jinja_output *prompt)
{
    return status == DUNLIN_ERROR_INVALID && !prompt->ran_out_of_steps;
}

/* Takes back those of `doubtful` that the template turns out not to need. */
static dunlin_status undo_needless(dn_chat *chat, unsigned doubtful, dn_jinja_output *prompt,
                                   dunlin_error *error)
{
    for (unsigned reshape = 1; reshape <= doubtful; reshape *= 2) {
        if (!(doubtful & reshape))
            continue;
        dn_jinja_output without = {0};
        chat->reshapes &= ~reshape;
        dunlin_status status = attempt(chat, &without, error);
        if (status == DUNLIN_OK) {
            dn_jinja_output_free(prompt);
            *prompt = without;
        } else if (status == DUNLIN_ERROR_INVALID) {
            chat->reshapes |= reshape;
        } else {
            return status;
        }
    }
    return DUNLIN_OK;
}

/* A failure does not tell its cause, so reshapes are added one by one until the template runs. */
static dunlin_status render_somehow(dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error)
{
    unsigned useful = chat->useful_reshapes & (chat->is_literal ? DN_FILL_CONTENT : ~0U), added = 0;
    dunlin_status status = attempt(chat, prompt, error);
    for (unsigned reshape = 1; reshape <= useful && is_worth_retrying(status, prompt);
         reshape *= 2) {
        if (!(useful & ~chat->reshapes & reshape))
            continue;
        chat->reshapes |= reshape;
        dunlin_error failure;
        status = attempt(chat, prompt, &failure);
        if (status == DUNLIN_OK)
            return undo_needless(chat, added, prompt, error);
        /* Most templates fail on parts, which would hide the real fault. */
        if (error && (reshape != DN_MAKE_PARTS || status != DUNLIN_ERROR_INVALID))
            *error = failure;
        added |= reshape;
    }
    return status;
}

/* Ends the prompt where the final message's own text ends. */
static dunlin_status cut_at_end_mark(const dn_chat *chat, dn_buffer *prompt, dunlin_error *error)
{
    size_t mark_length = strlen(DN_CHAT_END_MARK);
    dn_text_span text = dn_text_span_of(prompt), final = dn_piece_text(dn_chat_final_text(chat));
    const char *mark = NULL, *end = text.data + text.length;
    for (const char *at = text.data;
         (at = memmem(at, (size_t)(end - at), DN_CHAT_END_MARK, mark_length - 1)); at++)
        mark = at;
    dn_value message = dn_string_trim(dn_string(final.data, final.length), SIDE_BOTH);
    if (!mark || !memmem(text.data, text.length, message.text, message.length))
        return dn_fail_field(error, "continue_final_message",
                             "continue_final_message is set, but the chat template leaves out or "
                             "changes the final message");
    dn_value kept = dn_string(text.data, (size_t)(mark - text.data));
    if (mark[mark_length - 1] != ' ')
        kept = dn_string_trim(kept, SIDE_RIGHT);
    dn_buffer_truncate(prompt, kept.length);
    return DUNLIN_OK;
}

static void note_what_shows(dn_chat *chat, const dn_jinja_output *prompt)
{
    for (size_t i = 0; i < chat->origin_count; i++)
        chat->origins[i].shown = (dunlin_span){0};
    for (size_t i = 0; i < prompt->origins.count; i++) {
        dn_origin_run run = prompt->origins.runs[i];
        dn_chat_origin *origin = &chat->origins[run.origin];
        size_t end = dn_min(run.end, prompt->text.length);
        if (run.start >= end)
            break;
        if (origin->shown.end == 0)
            origin->shown = (dunlin_span){run.start, end};
        else if (origin->kind != DN_FROM_CALL) /* whose name may head its result too */
            origin->shown.end = end;
    }
}

static bool is_faulty(const dn_chat_origin *origin)
{
    bool shows = origin->shown.end > 0;
    return origin->kind == DN_FROM_PART_KEYS ? shows : origin->must_show && !shows;
}

static bool is_moved(const dn_chat *chat, const dn_chat_message *message)
{
    return message->role == DN_SYSTEM && (chat->reshapes & (DN_MERGE_SYSTEM | DN_FOLD_SYSTEM));
}

/* How likely a template is to leave out the message's images. */
static int image_risk(const dn_chat *chat, const dn_chat_message *message)
{
    if (message->role == DN_TOOL)
        return chat->reshapes & (DN_MOVE_IMAGES | DN_RESULTS_AS_USER) ? 0 : 3;
    if (message->role == DN_SYSTEM)
        return chat->reshapes & DN_FOLD_SYSTEM ? 0 : 2;
    return message->role != DN_USER;
}

/* A placeholder does not tell whose it is. So if there are too few, the likeliest image is taken
 * to be the missing one. */
static void note_missing_image(dn_chat *chat, const dn_jinja_output *prompt)
{
    dn_chat_origin *likeliest = NULL;
    for (dn_chat_origin *origin = chat->origins; origin < chat->origins + chat->origin_count;
         origin++) {
        if (origin->kind != DN_FROM_IMAGE)
            continue;
        origin->must_show = false;
        if (!likeliest || image_risk(chat, &chat->messages[origin->message]) >
                              image_risk(chat, &chat->messages[likeliest->message]))
            likeliest = origin;
    }
    if (likeliest)
        likeliest->must_show = dn_count_placeholders(chat, prompt) < chat->image_count;
}

static unsigned choose_call_repair(const dn_chat *chat, const dn_chat_message *message,
                                   unsigned untried)
{
    if (!chat->reads_calls)
        return untried & DN_CALLS_AS_TEXT;
    if (chat->tests_for_null && (untried & DN_NULL_CONTENT))
        return DN_NULL_CONTENT | (message->has_text ? DN_SPLIT_TEXT : 0);
    return message->call_count > 1 ? untried & DN_SPLIT_CALLS : 0;
}

/* The mildest reshape that may mend the fault and has not been tried, or 0. */
static unsigned choose_repair(const dn_chat *chat, const dn_chat_origin *origin)
{
    if (origin->kind == DN_FROM_TOOL || origin->kind == DN_FROM_MEMBER)
        return 0;
    const dn_chat_message *message = &chat->messages[origin->message];
    unsigned untried = ~(chat->reshapes | message->reshapes);
    if (origin->kind == DN_FROM_CALL || origin->kind == DN_FROM_ARGUMENTS)
        return choose_call_repair(chat, message, untried);
    if (message->role == DN_TOOL && message->has_images &&
        (untried & (DN_MOVE_IMAGES | DN_RESULTS_AS_USER)) == (DN_MOVE_IMAGES | DN_RESULTS_AS_USER))
        return chat->reads_calls ? DN_MOVE_IMAGES : DN_RESULTS_AS_USER;
    if (origin->kind == DN_FROM_IMAGE)
        return message->role == DN_SYSTEM ? untried & DN_FOLD_SYSTEM : 0;
    if (origin->kind == DN_FROM_PART_KEYS)
        return ~message->reshapes & DN_JOIN_PARTS;
    bool is_system = message->role == DN_SYSTEM;
    bool is_list = message->has_parts && message->role != DN_TOOL && !is_moved(chat, message);
    unsigned other_form = !chat->loops_over_parts ? 0 : is_list ? DN_JOIN_PARTS : DN_MAKE_PARTS;
    unsigned repairs[] = {
        is_system ? chat->useful_reshapes & DN_MERGE_SYSTEM : 0,
        message->call_count ? DN_SPLIT_TEXT : 0, other_form, is_system ? DN_FOLD_SYSTEM : 0,
        message->role == DN_TOOL ? chat->useful_reshapes & DN_RESULTS_AS_USER : 0};
    for (size_t i = 0; i < DN_COUNT(repairs); i++)
        if (repairs[i] & untried)
            return repairs[i];
    return 0;
}

/* Gives the first fault that nothing mends, or else the first fault, or NULL. */
static const dn_chat_origin *repair_faults(dn_chat *chat, bool *has_repaired)
{
    const dn_chat_origin *first = NULL;
    unsigned of_chat = 0;
    size_t repaired = SIZE_MAX; /* a message gets one repair at a time */
    for (size_t i = 0; i < chat->origin_count; i++) {
        const dn_chat_origin *origin = &chat->origins[i];
        if (!is_faulty(origin) || origin->message == repaired)
            continue;
        unsigned repair = choose_repair(chat, origin);
        *has_repaired = repair != 0;
        if (!repair)
            return origin;
        first = first ? first : origin;
        repaired = origin->message;
        if ((repair & (DN_MERGE_SYSTEM | DN_FOLD_SYSTEM | DN_RESULTS_AS_USER | DN_MOVE_IMAGES)) ||
            is_moved(chat, &chat->messages[repaired]))
            of_chat |= repair;
        else
            chat->messages[repaired].reshapes |= repair;
        chat->useful_reshapes |= repair == DN_SPLIT_TEXT ? DN_CARRY_TEXT : 0;
    }
    chat->reshapes |= of_chat;
    return first;
}

static dunlin_status refuse(const dn_chat *chat, const dn_chat_origin *fault, dunlin_error *error)
{
    if (fault->kind == DN_FROM_TOOL)
        return dn_fail_field(
            error, "tools",
            "the chat template leaves the tools out of the prompt, from tools[%zu] "
            "on; use tool_choice \"required\", or a --chat-template that shows them",
            fault->index);
    if (fault->kind == DN_FROM_MEMBER)
        return dn_fail_field(error, "messages",
                             "the chat template leaves messages[%zu].%.60s out of the prompt; give "
                             "text as content, and calls as tool_calls",
                             fault->message, fault->key);
    const dn_chat_message *message = &chat->messages[fault->message];
    char place[64] = "";
    if (fault->kind == DN_FROM_CALL || fault->kind == DN_FROM_ARGUMENTS)
        snprintf(place, sizeof place, ".tool_calls[%zu]%s", fault->index,
                 fault->kind == DN_FROM_CALL ? "" : "'s arguments");
    else if ((fault->kind == DN_FROM_TEXT || fault->kind == DN_FROM_IMAGE) && message->has_parts)
        snprintf(place, sizeof place, ".content[%zu]", fault->index);
    return dn_fail_field(error, "messages",
                         "the chat template leaves messages[%zu]%s out of the prompt (the role is "
                         "\"%.40s\"); change the chat, or use a --chat-template that shows it",
                         fault->message, place, dn_json_text(message->source, "role"));
}

dunlin_status dn_chat_render(dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error)
{
    DN_TRY(render_somehow(chat, prompt, error));
    for (int repairs = 0;; repairs++) {
        if (chat->continues)
            DN_TRY(cut_at_end_mark(chat, &prompt->text, error));
        if (chat->is_literal)
            return DUNLIN_OK;
        note_what_shows(chat, prompt);
        note_missing_image(chat, prompt);
        bool has_repaired = false;
        const dn_chat_origin *fault = repair_faults(chat, &has_repaired);
        if (!fault)
            return DUNLIN_OK;
        if (!has_repaired || repairs == MOST_REPAIRS)
            return refuse(chat, fault, error);
        dunlin_status status = render_somehow(chat, prompt, error);
        if (status != DUNLIN_OK)
            return is_worth_retrying(status, prompt) ? refuse(chat, fault, error) : status;
    }
}

dunlin_status dn_chat_expand_images(dn_chat *chat, dn_jinja_output *prompt, dunlin_error *error)
{
    DN_TRY(dn_expand_placeholders(chat, prompt, error));
    if (!chat->is_literal)
        note_what_shows(chat, prompt);
    return DUNLIN_OK;
}
