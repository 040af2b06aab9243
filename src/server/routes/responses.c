/* POST /v1/responses and /v1/responses/input_tokens. */
#include "server/agents/responses_reply.h"
#include "server/agents/responses_request.h"
#include "server/agents/truncation.h"
#include "server/generation/chat.h"
#include "server/routes/routes.h"

static dunlin_status create_response(dn_call *call, dunlin_error *error)
{
    DN_TRY(dn_truncate_conversation(call, error));
    DN_TRY(dn_chat_prepare(call, &dn_response_format, error));
    DN_TRY(dn_response_prepare(call, error));
    return dn_chat_submit(call, error);
}

static dunlin_status count_tokens(dn_call *call, dunlin_error *error)
{
    size_t count = 0;
    DN_TRY(dn_truncate_conversation(call, error));
    DN_TRY(dn_chat_count_tokens(call, &count, error));
    dn_buffer_printf(&call->reply, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}",
                     count);
    return DUNLIN_OK;
}

const dn_route dn_route_responses = {
    .path = "/v1/responses",
    .translate = dn_translate_responses,
    .write_refusal = dn_response_write_refusal,
    .handle = create_response,
    .fields = DN_OF_CHAT_ROUTE,
};

const dn_route dn_route_response_tokens = {
    .path = "/v1/responses/input_tokens",
    .translate = dn_translate_responses,
    .handle = count_tokens,
    .fields = DN_OF_CHAT_ROUTE,
};
