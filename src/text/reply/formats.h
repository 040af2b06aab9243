/* How models write tool calls and reasoning. A format is a row in formats.c. */
#ifndef DUNLIN_TEXT_REPLY_FORMATS_H
#define DUNLIN_TEXT_REPLY_FORMATS_H

#include "text/reply/tools.h"

/* Harmony's messages are START ROLE CHANNEL NAME MESSAGE TEXT END. */
#define DN_HARMONY_START "<|start|>"
#define DN_HARMONY_CHANNEL "<|channel|>"
#define DN_HARMONY_CONSTRAIN "<|constrain|>"
#define DN_HARMONY_MESSAGE "<|message|>"
#define DN_HARMONY_END "<|end|>"
#define DN_HARMONY_CALL "<|call|>"
#define DN_HARMONY_RETURN "<|return|>"

/* Each has a file in syntax/. */
typedef enum {
    DN_CALL_AS_OBJECT, /* {"name": ..., "arguments": ...}; several in a list or after `;` */
    DN_CALL_AS_NAME,   /* the name, and then the arguments as JSON */
    DN_CALL_AS_PAIRS,  /* the name, and then keys and unquoted values in tags */
    DN_CALL_AS_FIELDS, /* the name, and then {key:value,...} */
    DN_CALL_AS_PYTHON, /* [name(key=value), ...] */
    DN_CALL_AS_MESSAGE /* a harmony message to functions.NAME */
} dn_call_syntax;

typedef struct {
    const char *before_key, *after_key, *before_value, *after_value;
    const char *padding; /* around a value, and no part of it */
    /* Where the tags tell strings from other values, this follows the others' keys. */
    const char *after_json_key;
} dn_pair_tags;

typedef struct {
    const char *names;     /* as --tool-call-parser takes them: "a|b" */
    const char *variant;   /* where one name has several rows; NULL in the usual one */
    const char *signature; /* that tells its calls from those of the later rows; may be NULL */
    const char *mention;   /* in its templates' source, if that is not the signature */
    dn_call_syntax syntax;
    bool may_be_bare;   /* at the answer's start, calls need neither `begin` nor `end` */
    bool is_list;       /* `begin` comes once, and then all calls in brackets */
    bool numbers_calls; /* an id is the call's own functions.NAME:N */
    bool writes_id;     /* after `before_id` */
    /* Markers, of which all but `begin` may be NULL. */
    const char *begin_all, *begin, *end, *end_all;
    /* A call is before_name NAME [before_id ID] after_name ARGUMENTS after_arguments, and `between`
     * joins two. `separator` is the marker among these that has no other use. */
    const char *before_name, *before_id, *after_name, *after_arguments, *between, *separator;
    dn_pair_tags pair;
    const char *quote; /* around a string of fields, in which nothing is escaped */
} dn_tool_format;

typedef struct {
    const char *names;       /* as --reasoning-parser takes them */
    const char *begin, *end; /* of a thought; NULL where it has a channel instead */
    bool thinks_at_once;     /* as if the prompt had opened it */
    bool starts_a_line;      /* the model breaks the line before it */
} dn_reasoning_format;

/* These give NULL if there is none. `name` and `variant` may be NULL. */
const dn_tool_format *dn_tool_format_at(size_t index);
const dn_tool_format *dn_tool_format_named(const char *name, const char *variant);
const dn_reasoning_format *dn_reasoning_named(const char *name);
const dn_reasoning_format *dn_reasoning_of_template(const char *source);

static inline bool dn_has_channels(const dn_reasoning_format *reasoning)
{
    return reasoning && !reasoning->begin;
}

typedef enum {
    DN_IN_OPENING, /* a thought or a header may come first */
    DN_IN_REASONING,
    DN_IN_CONTENT
} dn_reply_part;

/* What to look for in the reply to one prompt. */
typedef struct {
    const dn_reasoning_format *reasoning; /* NULL: none */
    dn_reply_part first_part;
    const dn_tool_format *format; /* NULL: no calls */
    json_object *tools;           /* OpenAI's list */
    bool one_call, must_call;
    bool only_these_tools; /* though the prompt shows more */
    bool is_constrained;   /* to a schema or the like, whose text is left as it is */
    /* For a strict tool's call that no grammar has held to its schema. NULL: none passes. */
    dunlin_status (*check_arguments)(json_object *schema, const char *text);
} dn_reply_rules;

/* From how the prompt ends. */
dn_reply_part dn_first_reply_part(const dn_reasoning_format *reasoning, const char *prompt,
                                  size_t length);
/* For a reply that goes on from `begun`, the text of an unfinished message. */
dn_reply_part dn_continued_part(const dn_reasoning_format *reasoning, const char *begun);
/* All the markers that the parser must see, although they may be special tokens. */
void dn_append_markers(const dn_reply_rules *rules, dn_buffer *out);

#endif
