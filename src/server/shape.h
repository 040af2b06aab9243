/* What a request asks of its reply's shape: tool calls, reasoning and structured output. */
#ifndef DUNLIN_SERVER_SHAPE_H
#define DUNLIN_SERVER_SHAPE_H

#include "server/call.h"

typedef struct {
    dn_reply_rules rules;   /* which hold a reference to the tools */
    json_object *only_tool; /* among them */
    bool names_a_tool, hides_reasoning;
    dn_buffer sampling; /* members for dunlin_submit, each after a comma */
    const char *field;  /* of the request, which the content's constraint came from */
} dn_reply_shape;

/* These start from {0}, and want dn_shape_free also after a failure. */
dunlin_status dn_shape_of_completion(const dn_call *call, dn_reply_shape *shape,
                                     dunlin_error *error);
dunlin_status dn_shape_of_chat(const dn_call *call, const char *prompt, size_t length,
                               dn_reply_shape *shape, dunlin_error *error);
void dn_shape_free(dn_reply_shape *shape);

/* Gives the library's refusal of a constraint the name that the request used, or the tool's. */
void dn_shape_rename_error(const dn_reply_shape *shape, dunlin_error *error);

#endif
