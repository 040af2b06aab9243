/* How models write tool calls and reasoning. A format is a row in formats.c. */
#ifndef DUNLIN_TEXT_REPLY_FORMATS_H
#define DUNLIN_TEXT_REPLY_FORMATS_H

#include "base/json.h"

#define DN_THINK "<think>"
#define DN_END_THINK "</think>"
/* Harmony's messages are START ROLE CHANNEL NAME MESSAGE TEXT END. */
#define DN_HARMONY_START "<|start|>"
#define DN_HARMONY_CHANNEL "<|channel|>"
#define DN_HARMONY_CONSTRAIN "<|constrain|>"
#define DN_HARMONY_MESSAGE "<|message|>"
#define DN_HARMONY_END "<|end|>"
#define DN_HARMONY_CALL "<|call|>"
#define DN_HARMONY_RETURN "<|return|>"

typedef enum {
    DN_CALL_AS_OBJECT,     /* {"name": ..., "arguments": ...}; several in a list or after `;` */
    DN_CALL_AS_NAME,       /* the name, and then the arguments as JSON */
    DN_CALL_AS_PARAMETERS, /* <function=NAME><parameter=KEY>VALUE</parameter></function> */
    DN_CALL_AS_MESSAGE     /* a harmony message to functions.NAME */
} dn_call_syntax;

typedef struct {
    const char *names;     /* as --tool-call-parser takes them: "a|b" */
    const char *signature; /* that its chat templates have */
    dn_call_syntax syntax;
    bool may_be_bare;   /* a reply that starts with { needs no `begin` */
    bool numbers_calls; /* an id is the call's own functions.NAME:N */
    /* Markers, of which all but `begin` may be NULL. Without `end`, calls run to the reply's end.
     */
    const char *begin_all, *begin, *end, *end_all;
    /* A call is before_name NAME after_name ARGUMENTS after_arguments, and `between` joins two. */
    const char *before_name, *after_name, *after_arguments, *between;
} dn_tool_format;

typedef enum {
    DN_NO_REASONING,
    DN_THINK_TAGS,
    DN_THINKS_AT_ONCE, /* as if the prompt had opened the tag */
    DN_CHANNELS
} dn_reasoning_style;

/* These give NULL or DN_NO_REASONING if there is none. */
const dn_tool_format *dn_tool_format_named(const char *name);
const dn_tool_format *dn_tool_format_of_template(const char *source);
dn_reasoning_style dn_reasoning_named(const char *name);
/* The name of the template's, or NULL. */
const char *dn_reasoning_of_template(const char *source);

typedef enum {
    DN_IN_OPENING,
    DN_IN_REASONING,
    DN_IN_CONTENT,
    DN_IN_HEADER,
    DN_IN_CALL
} dn_reply_part;

/* What to look for in the reply to one prompt. */
typedef struct {
    dn_reasoning_style reasoning;
    dn_reply_part first_part;
    const dn_tool_format *format; /* NULL: no calls */
    json_object *tools;           /* OpenAI's list */
    bool one_call;
    bool is_constrained; /* to a schema or the like, whose text is left as it is */
} dn_reply_rules;

/* From how the prompt ends. */
dn_reply_part dn_first_reply_part(dn_reasoning_style reasoning, const char *prompt, size_t length);
/* All the markers that the parser must see, although they may be special tokens. */
void dn_append_markers(const dn_reply_rules *rules, dn_buffer *out);
/* The tool's "function" object, or NULL. */
json_object *dn_find_tool(const json_object *tools, const char *name, size_t length);

#endif
