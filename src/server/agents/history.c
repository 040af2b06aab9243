#include "server/agents/history.h"

#include "server/agents/store.h"
#include "server/bounds.h"

#include <stdio.h>

dunlin_status dn_refuse_unknown_response(dn_call *call, const char *field, dn_text_span id,
                                         dunlin_error *error)
{
    call->refusal.status = 404;
    return dn_fail_field(error, field,
                         "`%.*s` was not found. A response is kept in memory unless store is "
                         "false, until newer ones need the room.",
                         (int)(id.length < 100 ? id.length : 100), id.data);
}

static void recall_previous(dn_translation *in, dn_call *call, dn_text_span id)
{
    static const char key[] = "previous_response_id";
    dunlin_error *error = in->fields.error;
    dn_buffer text = {0};
    json_object *items = NULL;
    dn_json_reader reader = dn_body_reader();
    reader.only_object = false;
    bool is_known = dn_recall_response(call->service->responses, (dn_response_name){id, call->key},
                                       DN_STORED_INPUT, DN_STORED_OUTPUT, &text);
    dn_buffer_append_text(&text, text.length ? "]" : "[]");
    if (!is_known) {
        in->fields.status = dn_refuse_unknown_response(call, key, id, error);
    } else if (text.failed) {
        dn_fields_fail_memory(&in->fields);
    } else if (text.length > DN_MAX_BODY_BYTES) {
        dn_refuse_at(in, key, "names a conversation past the limit of %d MiB",
                     DN_MAX_BODY_BYTES >> 20);
    } else {
        text.data[0] = '[';
        in->fields.status = dn_json_read(&reader, text.data, text.length, key, &items, error);
    }
    dn_buffer_free(&text);
    if (items)
        dn_put(in, in->given, DN_HISTORY, items);
}

/* The id of the item that it stands for, or NULL. */
static const char *reference_of(const json_object *item)
{
    const char *type = dn_json_text(item, "type");
    bool is_reference = type ? strcmp(type, "item_reference") == 0 : !dn_json_get(item, "role");
    return is_reference ? dn_json_text(item, "id") : NULL;
}

/* `read_bytes` adds up what was searched, since a short reference can name a long response. */
static json_object *recall_item(dn_translation *in, dn_call *call, const char *id,
                                size_t *read_bytes)
{
    const char *response = strchrnul(id, '_');
    response += *response != '\0';
    char whole[64];
    snprintf(whole, sizeof whole, DN_RESPONSE_PREFIX "%.32s", response);
    dn_response_name name = {{whole, strlen(whole)}, call->key};
    dn_buffer output = {0};
    json_object *item = NULL;
    dn_recall_response(call->service->responses, name, DN_STORED_OUTPUT, DN_STORED_OUTPUT, &output);
    *read_bytes += output.length;
    dn_text_span lines = dn_text_span_of(&output), line = {0};
    while (lines.length && !line.length) {
        dn_text_span next = dn_take_stored_item(&lines);
        line = dn_stored_item_has_id(next, id) ? next : line;
    }
    if (output.failed)
        dn_fields_fail_memory(&in->fields);
    else if (*read_bytes > DN_MAX_BODY_BYTES)
        dn_refuse_at(in, "input", "refers to responses that pass the limit of %d MiB",
                     DN_MAX_BODY_BYTES >> 20);
    else if (line.length)
        in->fields.status =
            dn_json_parse(line.data + 1, line.length - 1, id, &item, in->fields.error);
    else
        in->fields.status = dn_refuse_unknown_response(
            call, "input", (dn_text_span){id, strlen(id)}, in->fields.error);
    dn_buffer_free(&output);
    return item;
}

static void resolve_references(dn_translation *in, dn_call *call, json_object *input)
{
    size_t read_bytes = 0;
    for (size_t i = 0; i < dn_json_length(input) && in->fields.status == DUNLIN_OK; i++) {
        const char *id = reference_of(json_object_array_get_idx(input, i));
        json_object *item = id ? recall_item(in, call, id, &read_bytes) : NULL;
        if (item && json_object_array_put_idx(input, i, item) != 0) {
            json_object_put(item);
            dn_fields_fail_memory(&in->fields);
        }
    }
}

void dn_recall_history(dn_translation *in, dn_call *call)
{
    dn_text_span id =
        dn_span_of_string(dn_may_have(in, in->given, "previous_response_id", json_type_string));
    json_object *input = json_object_get(dn_json_get(in->given, "input"));
    if (id.length && in->fields.status == DUNLIN_OK)
        recall_previous(in, call, id);
    if (json_object_is_type(input, json_type_string)) {
        json_object *list = dn_put(in, in->given, "input", json_object_new_array());
        json_object *message = dn_push(in, list, json_object_new_object());
        dn_put_word(in, message, "role", "user");
        dn_put_shared(in, message, "content", input);
    } else if (input ? !json_object_is_type(input, json_type_array) : !id.length) {
        dn_refuse_at(in, "input", "must be a string or a list");
    } else {
        resolve_references(in, call, input);
    }
    json_object_put(input);
}

static void put_default(dn_translation *in, json_object *item, const char *key, const char *word)
{
    if (!dn_json_get(item, key))
        dn_put_word(in, item, key, word);
}

/* A request may abbreviate a message, but a list of items has it in full. */
static void spell_out(dn_translation *in, json_object *item)
{
    const char *role = dn_json_text(item, "role");
    put_default(in, item, "type", "message");
    put_default(in, item, "status", "completed");
    if (!role || !dn_json_text(item, "content"))
        return;
    bool is_answer = strcmp(role, "assistant") == 0;
    json_object *text = json_object_get(dn_json_get(item, "content"));
    json_object *part =
        dn_push(in, dn_put(in, item, "content", json_object_new_array()), json_object_new_object());
    dn_put_word(in, part, "type", is_answer ? "output_text" : "input_text");
    dn_put(in, part, "text", text);
    if (is_answer)
        dn_child(in, part, "annotations", json_type_array);
}

dunlin_status dn_write_history(json_object *given, const char *response_id, dn_buffer *out,
                               dunlin_error *error)
{
    static const char *const lists[] = {DN_HISTORY, "input"};
    dn_translation in = {{given, error, DUNLIN_OK}};
    for (size_t list = 0; list < DN_COUNT(lists); list++) {
        json_object *items = dn_json_get(given, lists[list]);
        for (size_t i = 0; i < dn_json_length(items); i++) {
            json_object *item = json_object_array_get_idx(items, i);
            dn_buffer_append_text(out, ",{\"id\":");
            if (dn_json_text(item, "id"))
                dn_json_append(out, dn_json_get(item, "id"));
            else
                dn_buffer_printf(out, "\"in_%s_%zu\"", response_id, i);
            json_object_object_del(item, "id");
            spell_out(&in, item);
            size_t brace = out->length;
            dn_json_append(out, item);
            dn_buffer_append_byte(out, '\n');
            if (out->failed)
                return dn_fail_memory(error);
            out->data[brace] = ',';
        }
    }
    return in.fields.status;
}
