/* Building a template's variables as JSON. */
#ifndef DUNLIN_TEXT_CHAT_BUILDER_H
#define DUNLIN_TEXT_CHAT_BUILDER_H

#include "text/chat/chat.h"
#include "text/tokenizer/tables.h"

/* Follows the final message's text under "continue_final_message", to show where the prompt ends.
 * Its space shows whether the template trims. */
#define DN_CHAT_END_MARK "CONTINUE_FINAL_MESSAGE_TAG "

typedef struct {
    json_object *values;
    dn_map labels; /* a value's address to its origin and 0, or to its first run and their count */
    dn_origin_list runs;
    size_t *images; /* their pieces, in the order of the messages */
    size_t image_count, image_capacity;
} dn_chat_variables;

/* The caller's chat is never changed: what differs is a shallow copy. After a failure, building
 * goes on harmlessly with NULLs. Labels go by address, so nothing labelled may be freed early. */
typedef struct {
    const dn_chat *chat;
    dn_chat_variables *variables;
    const dn_chat_piece *marked; /* the one that the end mark follows, or NULL */
    json_object *messages;
    dn_buffer text;     /* the string being joined */
    size_t first_run;   /* of that string */
    json_object *parts; /* of the same content, up to its latest image; or NULL */
    json_object *moved; /* images that wait for a user message, or NULL */
    bool failed;
} dn_chat_builder;

static inline json_object *dn_build_check(dn_chat_builder *build, json_object *object)
{
    build->failed |= !object;
    return object;
}

/* These two take over the reference to `value`. */
static inline void dn_build_put(dn_chat_builder *build, json_object *object, const char *key,
                                json_object *value)
{
    if (!build->failed && json_object_object_add(object, key, value) == 0)
        return;
    json_object_put(value);
    build->failed = true;
}

static inline void dn_build_append(dn_chat_builder *build, json_object *array, json_object *value)
{
    if (!build->failed && json_object_array_add(array, value) == 0)
        return;
    json_object_put(value);
    build->failed = true;
}

static inline void dn_build_put_members(dn_chat_builder *build, json_object *object,
                                        json_object *source)
{
    json_object_iter member;
    json_object_object_foreachC(source, member)
    {
        dn_build_put(build, object, member.key, json_object_get(member.val));
    }
}

static inline json_object *dn_build_copy_with(dn_chat_builder *build, json_object *source,
                                              const char *key, json_object *value)
{
    json_object *copy = dn_build_check(build, json_object_new_object());
    dn_build_put_members(build, copy, source);
    dn_build_put(build, copy, key, value);
    return copy;
}

static inline json_object *dn_build_label(dn_chat_builder *build, json_object *value, size_t first,
                                          size_t run_count)
{
    if (value)
        build->failed |= !dn_map_put(&build->variables->labels, (uintptr_t)value, (int32_t)first,
                                     (int32_t)run_count);
    return value;
}

/* A string that counts as the template's own. */
static inline json_object *dn_build_word(dn_chat_builder *build, const char *word)
{
    return dn_build_label(build, dn_build_check(build, json_object_new_string(word)),
                          DN_FROM_TEMPLATE, 0);
}

/* Fills `messages`, in the chat's present shape. */
void dn_build_messages(dn_chat_builder *build);

#endif
