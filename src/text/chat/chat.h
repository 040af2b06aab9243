/* A chat that has been checked and taken apart, so that it can be put to a template in several
 * shapes, and each part be looked for in the prompt. It borrows from the caller's JSON. */
#ifndef DUNLIN_TEXT_CHAT_CHAT_H
#define DUNLIN_TEXT_CHAT_CHAT_H

#include "base/span.h"
#include "text/chat/content_format.h"
#include "text/chat_images.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer/encode_chat.h"

typedef enum {
    DN_FROM_DATA,      /* names, ids, documents and all else that nobody looks for */
    DN_FROM_PART_KEYS, /* these show only if a template prints a list of parts as it is */
    DN_FROM_TOOL,
    /* The rest are what a message says. */
    DN_FROM_TEXT,
    DN_FROM_THOUGHT,
    DN_FROM_IMAGE,
    DN_FROM_CALL, /* its name or its id */
    DN_FROM_ARGUMENTS,
    DN_FROM_MEMBER /* one that is not in the API, yet seems to be meant for the model */
} dn_origin_kind;

typedef struct {
    dn_origin_kind kind;
    size_t message, index;  /* `index` is of the part, call or tool */
    const char *key;        /* of a member */
    json_object *values[2]; /* which reach the template as they are, or NULL */
    dn_marker_trust trust;
    bool must_show;
    dunlin_span shown; /* bytes of the latest prompt; {0, 0} if it has none */
} dn_chat_origin;

/* Templates cut an answer at each DN_THOUGHT_END. Where it only quotes one, they get another byte
 * for the slash, with DN_SLASH_ORIGIN, and the slash is put back in the prompt. */
#define DN_THOUGHT_END "</think>"
enum { DN_DATA_ORIGIN = DN_FROM_TEMPLATE + 1, DN_SLASH_ORIGIN };

/* Changes that keep a chat's meaning, for a template that fails on it or leaves something out. */
enum {
    DN_MOVE_IMAGES = 1 << 0,  /* those of results open a user message after them */
    DN_FILL_CONTENT = 1 << 1, /* "" for missing content, and no empty list of calls */
    DN_FILL_TOOLS = 1 << 2,   /* [] for no tools, and an empty description and parameters */
    DN_MEND_CALLS = 1 << 3,   /* a type, and ids of nine letters and digits as Mistral's are */
    DN_JOIN_PARTS = 1 << 4,
    DN_MERGE_SYSTEM = 1 << 5, /* one system message, at the start */
    DN_SPLIT_CALLS = 1 << 6,  /* a message for each call, followed by its result */
    DN_JOIN_THOUGHT = 1 << 7, /* beside calls, the reasoning opens the content */
    DN_CARRY_TEXT = 1 << 8,   /* what DN_SPLIT_TEXT takes from a turn is one message, its answer */
    DN_RESULTS_AS_USER = 1 << 9,
    DN_JOIN_USERS = 1 << 10,  /* user messages in a row are one */
    DN_CLOSE_TURNS = 1 << 11, /* an empty answer where the user breaks in on calls */
    DN_MAKE_PARTS = 1 << 12,
    DN_SPLIT_TEXT = 1 << 13,    /* text beside calls is a message before them */
    DN_FOLD_SYSTEM = 1 << 14,   /* system text opens the first user message */
    DN_CALLS_AS_TEXT = 1 << 15, /* they end the content */
    DN_NULL_CONTENT = 1 << 16   /* beside calls */
};

typedef struct {
    json_object *text, *part; /* `part` is the object that holds the text, or NULL */
    uint32_t origin;
    bool is_thought, is_image; /* an image has no text */
    const char *quote; /* the first DN_THOUGHT_END in the text that ends no thought, or NULL */
    dn_chat_image image;
} dn_chat_piece;

typedef struct {
    json_object *source, *arguments; /* the second is owned */
    size_t result;                   /* the message that answers it, or 0 */
    uint32_t name_origin, arguments_origin;
} dn_chat_call;

typedef enum { DN_SYSTEM, DN_USER, DN_ASSISTANT, DN_TOOL, DN_OTHER_ROLE } dn_chat_role;

typedef struct {
    json_object *source;
    dn_chat_role role; /* a developer's is DN_SYSTEM */
    size_t first_piece, piece_count, first_call, call_count;
    bool has_content, has_parts, has_thought, has_images;
    bool has_text;        /* or images */
    size_t caller;        /* one more than the message with several calls that it answers, or 0 */
    uint32_t keys_origin; /* of its parts */
    unsigned reshapes;    /* beside those of the whole chat */
} dn_chat_message;

typedef struct {
    const dn_jinja_template *compiled;
    dn_text_span text;
    json_object *special_tokens; /* names to strings; only read, since threads share it */
    dn_content_format content_format;
} dn_chosen_template;

typedef struct {
    dn_chosen_template template;
    const dn_chat_sight *sight; /* NULL if the model takes only text */
    bool loops_over_parts, takes_thought_parts, reads_reasoning, names_developer;
    bool reads_calls, tests_for_null;
    bool is_literal; /* given to the template as transformers would, and not checked */

    json_object *tools, *documents, *variables;
    const char *reasoning_effort;
    bool continues, adds_generation_prompt;

    dn_chat_message *messages;
    dn_chat_piece *pieces;
    dn_chat_call *calls;
    dn_chat_origin *origins; /* indexed by Jinja's origins */
    size_t message_count, piece_count, call_count, origin_count, image_count;
    size_t piece_capacity, call_capacity, origin_capacity;
    unsigned reshapes, useful_reshapes;
} dn_chat;

void dn_chat_free(dn_chat *chat);

/* The piece that "continue_final_message" goes on from, or NULL. */
const dn_chat_piece *dn_chat_final_text(const dn_chat *chat);

static inline dn_text_span dn_piece_text(const dn_chat_piece *piece)
{
    if (piece->is_image)
        return (dn_text_span){"", 0};
    return (dn_text_span){json_object_get_string(piece->text),
                          (size_t)json_object_get_string_len(piece->text)};
}

/* The first at or after `from`, or NULL. */
static inline const char *dn_find_thought_end(dn_text_span text, const char *from)
{
    return memmem(from, (size_t)(text.data + text.length - from), DN_THOUGHT_END,
                  strlen(DN_THOUGHT_END));
}

#endif
