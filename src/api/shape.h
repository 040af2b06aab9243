/* What a request asks of its reply's shape: tool calls, reasoning and structured output. */
#ifndef DUNLIN_API_SHAPE_H
#define DUNLIN_API_SHAPE_H

#include "text/chat_template.h"
#include "text/reply/formats.h"

/* How a model's replies are written. */
typedef struct {
    const dn_chat_template *chat_template;
    const dn_tool_format *tool_format; /* of that template; NULL: unknown */
    const dn_reasoning_format *reasoning;
    const char *tool_call_parser, *reasoning_parser; /* the operator's word, or NULL */
} dn_reply_formats;

/* Sets tool_format and reasoning from the template. */
dunlin_status dn_reply_formats_probe(dn_reply_formats *formats, dunlin_error *error);

typedef struct {
    dn_reply_rules rules;   /* which borrow the chat's tools */
    json_object *only_tool; /* among them */
    json_object *all_tools; /* the chat's, of which allowed_tools leaves some out */
    const char *field;      /* of the request, which the content's constraint came from */
} dn_reply_shape;

/* These start from {0}, and leave in `sampling` the constraint and the markers that the reply
 * needs. `prompt` is what the chat became. */
dunlin_status dn_shape_completion(json_object *sampling, dn_reply_shape *shape,
                                  dunlin_error *error);
dunlin_status dn_shape_chat(const dn_reply_formats *formats, const json_object *chat,
                            const dunlin_prompt *prompt, json_object *sampling,
                            dn_reply_shape *shape, dunlin_error *error);

/* Gives the refusal of a constraint the name that the request used, or the tool's. */
void dn_shape_rename_error(const dn_reply_shape *shape, dunlin_error *error);

#endif
