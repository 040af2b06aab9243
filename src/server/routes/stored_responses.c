/* GET and DELETE /v1/responses/ID, GET /v1/responses/ID/input_items, and the paths that only look
 * like theirs. */
#include "base/words.h"
#include "server/agents/history.h"
#include "server/agents/store.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <stdlib.h>

enum { USUAL_PAGE = 20, LARGEST_PAGE = 100 };

static const char *query(const dn_call *call, const char *key, const char *fallback)
{
    const char *value = call->target.query(call->target.request, key, 0);
    return value ? value : fallback;
}

static dunlin_status recall(dn_call *call, dn_stored_part part, dn_buffer *out, dunlin_error *error)
{
    dn_response_name name = {dn_route_argument(call), call->key};
    if (!dn_recall_response(call->service->responses, name, part, part, out))
        return dn_refuse_unknown_response(call, "response_id", name.id, error);
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

static dunlin_status forget(dn_call *call, dunlin_error *error)
{
    dn_response_name name = {dn_route_argument(call), call->key};
    if (!dn_forget_response(call->service->responses, name))
        return dn_refuse_unknown_response(call, "response_id", name.id, error);
    dn_buffer_append_text(&call->reply, "{\"id\":");
    dn_write_string(&call->reply, name.id.data, name.id.length);
    dn_buffer_append_text(&call->reply, ",\"object\":\"response.deleted\",\"deleted\":true}");
    return DUNLIN_OK;
}

static dunlin_status handle_response(dn_call *call, dunlin_error *error)
{
    if (call->target.deletes)
        return forget(call, error);
    if (strcasecmp(query(call, "stream", "false"), "false") != 0)
        return dn_fail_field(error, "stream", "a stored response cannot be streamed again");
    return recall(call, DN_STORED_RESPONSE, &call->reply, error);
}

typedef struct {
    dn_text_span *items;
    size_t count, capacity;
} item_list;

static bool list_items(dn_text_span lines, bool is_descending, item_list *list)
{
    while (lines.length) {
        if (!dn_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items))
            return false;
        list->items[list->count++] = dn_take_stored_item(&lines);
    }
    for (size_t i = 0; is_descending && i < list->count / 2; i++) {
        dn_text_span early = list->items[i];
        list->items[i] = list->items[list->count - 1 - i];
        list->items[list->count - 1 - i] = early;
    }
    return true;
}

static void write_id(dn_buffer *out, const char *key, const dn_text_span *item)
{
    dn_text_span id = item ? dn_stored_item_id(*item) : (dn_text_span){"\"\"", 2};
    dn_buffer_printf(out, ",\"%s\":%.*s", key, (int)id.length, id.data);
}

static dunlin_status write_page(const item_list *list, const char *after, size_t limit,
                                dn_buffer *out, dunlin_error *error)
{
    size_t start = 0;
    /* From the end, so that paging gets on even if a client gave two items one id. */
    for (size_t i = list->count; after && !start && i > 0; i--)
        start = dn_stored_item_has_id(list->items[i - 1], after) ? i : 0;
    if (after && !start)
        return dn_fail_field(error, "after", "after names no item of this response");
    size_t end = list->count - start < limit ? list->count : start + limit;
    dn_buffer_append_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = start; i < end; i++)
        dn_buffer_append(out, list->items[i].data + (i == start),
                         list->items[i].length - (i == start));
    dn_buffer_printf(out, "],\"has_more\":%s", end < list->count ? "true" : "false");
    write_id(out, "first_id", start < end ? &list->items[start] : NULL);
    write_id(out, "last_id", start < end ? &list->items[end - 1] : NULL);
    dn_buffer_append_byte(out, '}');
    return DUNLIN_OK;
}

static dunlin_status list_input(dn_call *call, dunlin_error *error)
{
    const char *order = query(call, "order", "desc"), *given = query(call, "limit", NULL);
    char *rest = NULL;
    long limit = given ? strtol(given, &rest, 10) : USUAL_PAGE;
    if (limit < 1 || limit > LARGEST_PAGE || (rest && *rest))
        return dn_fail_field(error, "limit", "limit must be from 1 to %d", LARGEST_PAGE);
    if (!dn_among("asc|desc", order))
        return dn_fail_field(error, "order", "order must be asc or desc");
    dn_buffer lines = {0};
    item_list list = {0};
    dunlin_status status = recall(call, DN_STORED_INPUT, &lines, error);
    if (status == DUNLIN_OK)
        status =
            list_items(dn_text_span_of(&lines), strcmp(order, "desc") == 0, &list)
                ? write_page(&list, query(call, "after", NULL), (size_t)limit, &call->reply, error)
                : dn_fail_memory(error);
    free(list.items);
    dn_buffer_free(&lines);
    return status;
}

static dunlin_status refuse_compaction(dn_call *call, dunlin_error *error)
{
    call->refusal.status = 404;
    return dn_fail(
        error, DUNLIN_ERROR_UNSUPPORTED,
        "compaction is not supported; shorten the input in the client, or set truncation to auto");
}

static dunlin_status refuse_cancelling(dn_call *call, dunlin_error *error)
{
    (void)call;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "no response runs in the background; to cancel one, close its connection");
}

const dn_route dn_route_response_compaction = {
    .path = "/v1/responses/compact", .handle = refuse_compaction, .takes_post = true};

const dn_route dn_route_response_cancelling = {.path = "/v1/responses/*/cancel",
                                               .argument = "response_id",
                                               .handle = refuse_cancelling,
                                               .takes_post = true};

const dn_route dn_route_response_items = {
    .path = "/v1/responses/*/input_items", .argument = "response_id", .handle = list_input};

const dn_route dn_route_stored_response = {.path = "/v1/responses/*",
                                           .argument = "response_id",
                                           .handle = handle_response,
                                           .takes_delete = true};
