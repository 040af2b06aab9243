/* The parser of replies, as dunlin.h offers it. */
#include "text/reply/parser.h"

#include "base/floats.h"
#include "engine/request/request.h"

#include <stdlib.h>

struct dunlin_parser {
    dn_reply_parser text;
    dunlin_piece piece;
    dunlin_tool_call *calls; /* the piece's */
    size_t call_capacity, calls_given;
    bool is_finished;
};

dunlin_status dunlin_parser_new(const dunlin_request *request, dunlin_parser **parser,
                                dunlin_error *error)
{
    *parser = malloc(sizeof **parser);
    if (!*parser)
        return dn_fail_memory(error);
    **parser = (dunlin_parser){.text = dn_reply_parser_start(&request->reply)};
    return DUNLIN_OK;
}

void dunlin_parser_free(dunlin_parser *parser)
{
    if (!parser)
        return;
    dn_reply_parser_free(&parser->text);
    free(parser->calls);
    free(parser);
}

static dunlin_status collect_calls(dunlin_parser *parser, dunlin_error *error)
{
    dn_tool_calls *found = &parser->text.calls;
    size_t count = found->count - parser->calls_given;
    if (count && !dn_reserve(&parser->calls, &parser->call_capacity, count, sizeof *parser->calls))
        found->failed = true;
    if (dn_reply_parser_failed(&parser->text))
        return dn_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        const dn_tool_call *call = &found->items[parser->calls_given++];
        parser->calls[i] = (dunlin_tool_call){call->name, call->arguments, call->id};
    }
    parser->piece.calls = parser->calls;
    parser->piece.call_count = count;
    return DUNLIN_OK;
}

dunlin_status dunlin_parse(dunlin_parser *parser, const char *text, size_t length,
                           dunlin_finish finish, const dunlin_piece **piece, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dn_reply_parser *inner = &parser->text;
    *piece = NULL;
    if (parser->is_finished)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "this parser's reply has finished; each choice needs its own");
    dn_buffer_truncate(&inner->reasoning, 0);
    dn_buffer_truncate(&inner->content, 0);
    bool was_reasoning = inner->part == DN_IN_REASONING;
    dn_reply_parser_push(inner, text, length);
    bool is_reasoning = was_reasoning || inner->part == DN_IN_REASONING;
    parser->is_finished = finish != DUNLIN_UNFINISHED;
    if (parser->is_finished)
        dn_reply_parser_finish(inner, finish != DUNLIN_FINISH_STOP);

    parser->piece = (dunlin_piece){
        .reasoning = dn_text_span_of(&inner->reasoning).data,
        .reasoning_length = inner->reasoning.length,
        .content = dn_text_span_of(&inner->content).data,
        .content_length = inner->content.length,
        .is_reasoning = is_reasoning,
    };
    DN_TRY(collect_calls(parser, error));
    *piece = &parser->piece;
    return DUNLIN_OK;
}
