#include "server/agents/truncation.h"

#include "base/words.h"
#include "server/generation/chat.h"

enum { USUAL_ANSWER_TOKENS = 4096 };

static bool has_role(json_object *messages, size_t index, const char *roles)
{
    return dn_among(roles, dn_json_text(json_object_array_get_idx(messages, index), "role"));
}

/* A result is never parted from its call. */
static bool may_come_first(json_object *messages, size_t index)
{
    return has_role(messages, index, "user|assistant");
}

/* Of the earlier messages, the instructions stay, and so does the question being answered. */
static dunlin_status keep_from(dn_call *call, json_object *all, size_t first, dunlin_error *error)
{
    while (!may_come_first(all, first))
        first++;
    size_t question = first;
    while (question > 0 && !has_role(all, question, "user"))
        question--;
    json_object *kept = json_object_new_array();
    DN_TRY(dn_json_set(call->body, "messages", kept, error));
    for (size_t i = 0; i < dn_json_length(all); i++) {
        if (i < first &&
            !has_role(all, i, i == question ? "user|system|developer" : "system|developer"))
            continue;
        json_object *message = json_object_array_get_idx(all, i);
        if (json_object_array_add(kept, message) != 0)
            return dn_fail_memory(error);
        json_object_get(message);
    }
    return DUNLIN_OK;
}

/* If not even the last turn fits, that is what the model is given, or refuses. */
static dunlin_status keep_most(dn_call *call, json_object *all, size_t most_tokens,
                               dunlin_error *error)
{
    size_t too_early = 0, late_enough = dn_json_length(all) - 1, count = 0;
    while (late_enough > 0 && !may_come_first(all, late_enough))
        late_enough--;
    if (late_enough == 0)
        return DUNLIN_OK;
    while (too_early + 1 < late_enough) {
        size_t middle = too_early + (late_enough - too_early) / 2;
        DN_TRY(keep_from(call, all, middle, error));
        DN_TRY(dn_chat_count_tokens(call, &count, error));
        *(count <= most_tokens ? &late_enough : &too_early) = middle;
    }
    return keep_from(call, all, late_enough, error);
}

static size_t most_prompt_tokens(const dn_call *call)
{
    size_t context = call->service->max_model_len;
    json_object *asked = dn_json_get(call->given, "max_output_tokens");
    uint64_t answer = asked ? json_object_get_uint64(asked) : USUAL_ANSWER_TOKENS;
    return context - (answer < context / 4 ? answer : context / 4);
}

dunlin_status dn_truncate_conversation(dn_call *call, dunlin_error *error)
{
    const char *mode = dn_json_text(call->given, "truncation");
    if (!mode || strcmp(mode, "auto") != 0)
        return DUNLIN_OK;
    size_t count = 0, most_tokens = most_prompt_tokens(call);
    DN_TRY(dn_chat_count_tokens(call, &count, error));
    if (count <= most_tokens)
        return DUNLIN_OK;
    json_object *all = json_object_get(dn_json_get(call->body, "messages"));
    dunlin_status status = keep_most(call, all, most_tokens, error);
    json_object_put(all);
    return status;
}
