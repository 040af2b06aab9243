/* What the dunlin_submit functions share, for the server, whose prompts may share a parent. */
#ifndef DUNLIN_API_REQUESTS_H
#define DUNLIN_API_REQUESTS_H

#include "engine/request/request.h"

/* The prompt is the chat, if there is one. It sets the submission's `options` and `sharing`, and
 * its `adapter` unless it has one. */
dunlin_status dn_submit(dunlin_model *model, dn_submission submission, const char *chat_json,
                        const char *sampling_json, dunlin_request **request, dunlin_error *error);

#endif
